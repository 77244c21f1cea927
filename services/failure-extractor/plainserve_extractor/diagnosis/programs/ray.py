"""Ray's log, which repeats its workers' lines behind their name and process ID."""

from plainserve.engines.log_profile import Profile

PROFILE = Profile(
    process_prefixes=(r"\((?P<process>[^()]{0,80}pid=\d+[^()]{0,40})\) ?",),
    logger_prefixes=(r"\(autoscaler \+\w{1,20}\) ",),
    wrappers=(r"RayTaskError|ActorDiedError",),
)
