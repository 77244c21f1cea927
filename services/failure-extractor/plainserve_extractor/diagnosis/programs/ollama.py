"""Ollama's log. Its server outlives a model that fails to load, and embeds llama.cpp's output."""

from plainserve.engines.log_profile import Profile

PROFILE = Profile(
    program="ollama",
    marks=(
        r"source=(?:sched|server|routes|runner|images|ggml)\.go:",
        r"llama runner",
        r"\[GIN\] ",
        r"\.ollama\b",
        r"OLLAMA_",
        r"ollama/ollama",
        r"pull(?:ing| model) manifest",
        r"model requires more system memory",
    ),
    errors=(r"^(?:NewLlamaServer failed|Load failed|model request too large for system)",),
    wrappers=(
        r"llama.(?:runner|server) (?:process has )?terminated(?:: exit status -?\d+)?$",
        r"llama runner process no longer running|^post predict|^do load request",
    ),
    harmless=(r"^Couldn't find '\S{1,200}'\. Generating new private key|^\[GIN",),
    warms_up=(r"^server config|^Listening on \S{1,100} \(version ",),
    warmed_up=(r"llama runner started in",),
    # Its server lives on, but the model is gone.
    fatal=(r"error loading llama server|llama runner process|NewLlamaServer failed|Load failed",),
    answered=(r'\| 200 \|.{0,80}POST +"/(?:v1/|api/(?:chat|generate|embed))',),
)
