"""What torch.distributed and NCCL add to an engine's log."""

from plainserve.engines.log_profile import Profile

PROFILE = Profile(
    process_prefixes=(r"\[(?P<process>rank\d+)\]:? ?",),
    logger_prefixes=(
        r"[\w.-]{1,253}:\d+:\d+ \[\d+\] (?:[\w./]{1,80}:\d+ )?(?:NCCL (?P<level>INFO) )?",
        r"\[(?P<level>[IWE]) [\w./]{1,80}:\d+\] ",
    ),
    fatal=(r"(?:\[[\w ()]{1,80}\] )?(?:Watchdog caught collective|Process group watchdog thread)",),
    wrappers=(r"ChildFailedError|Connection closed by peer|ProcessExitedException",),
)
