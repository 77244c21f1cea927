"""What any Python server prints: the interpreter, its logging module, pip and uvicorn."""

from plainserve.engines.log_profile import LEVEL, TIME, Profile

PROFILE = Profile(
    logger_prefixes=(
        rf"{TIME} +(?:- )?(?:\d+ )?[\w.-]{{1,80}} (?:- )?{LEVEL} (?:- |\[[^\]]{{1,120}}\] )?",
        rf"{TIME} +[-|] {LEVEL} *[-|] (?:[\w.:<>]{{1,200}} [-|] )?",
        rf"{LEVEL}(?::[\w.]{{1,80}}:|: +| -? ?)",  # logging's default, and uvicorn
        r"(?:[\w./<>-]{1,300}:\d+: )?\w*(?P<level>Warning): ",  # the warnings module
        r" {0,8}\| (?= *File \"|[\w.]+(?:Error|Exception)\b|    )",  # inside an exception group
    ),
    wrappers=(
        r"Exception in ASGI application|Application startup failed",
        r"CancelledError|CalledProcessError|BrokenProcessPool",
        r"^(?:SystemExit|EOFError|KeyboardInterrupt|BrokenPipeError)\b",
    ),
    harmless=(r"Unable to register \w+ factory|pip's dependency resolver|[Ff]alling back to",),
    serving=(r"Application startup complete",),
    answered=(r'"POST /\S{0,2000} HTTP/[\d.]+" [24]\d\d',),
    heard_from=(r'"[A-Z]{3,7} \S{1,2000} HTTP/[\d.]+" \d\d\d',),
    # On any other address, SGLang's port is open long before its health check passes.
    listening=(r"Uvicorn running on (?P<address>https?://(?:127\.|localhost|\[::1\])\S{1,40})",),
    request_errors=(r"^Exception in ASGI application",),
    fatal=(r"Fatal Python error: ",),
)
