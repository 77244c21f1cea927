"""Text Generation Inference's log: a launcher and a router in Rust, around shards in Python."""

from plainserve.engines.log_profile import PLACE, Profile

_SPAN = r"[a-z][\w-]{0,40}+(?:\{[^\n]{0,1500}?\})?: ?"

PROFILE = Profile(
    program="tgi",
    marks=(
        r"text.generation.(?:launcher|server|router|client|inference)",
        r"max-batch-prefill-tokens",
    ),
    logger_prefixes=(rf"(?>{_SPAN}){{0,8}}?text_generation_\w+(?:::\w+)*: (?:{PLACE}: )?",),
    wrappers=(
        r"Shard \d+ (?:failed to start|crashed)|Shard complete standard error|Webserver Crashed",
        r"^Error: (?:ShardCannotStart|ShardFailed|WebserverFailed|DownloadError)",
        r"Error when initializing model|Download encountered an error|Method \w+ encountered an",
        r"Server error: (?:transport error|error trying to connect|CANCELLED)",
    ),
    harmless=(r"Input validation error|^`inputs` (?:must|tokens)",),
    progress=(r"^Shard ready in",),
    serving=(r"^Connected$",),
    fatal=(r"Shard \d+ crashed|Shard complete standard error|Webserver Crashed",),
    answered=(r"^Success$",),
)
