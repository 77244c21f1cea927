"""The logs of the programs that fetch a model: KServe's, Kthena's and the clients that they use."""

from plainserve.engines.log_profile import BAR, Milestone, Phase, Profile

_SIZE = r"[\d.]{1,9} [kMGT]?B"
_RATE_AND_REST = r" \[[\d:]{1,9}<(?P<left>[\d:]{1,9}), +(?P<rate>[\d.]{1,9}[kMG]?B/s)"

PLAINSERVE = Profile(
    milestones=(
        Milestone(
            Phase.DOWNLOADING,
            rf"Downloading: (?P<done>{_SIZE}) of (?P<total>{_SIZE}) \((?P<percent>\d{{1,3}})%\), "
            rf"(?P<steady_rate>{_SIZE}/s)(?P<left>, \d{{1,9}} \w{{1,3}} left|)",
            "{done} of {total}, {steady_rate}{left}",
        ),
    ),
)

KSERVE = Profile(
    program="kserve",
    marks=(r"initializer-entrypoint", r"kserve[/_]storage", r"kfserving/storage"),
    logger_prefixes=(r"\[(?P<level>[DIWE]) \d{6} [\d:]{8} [\w-]{1,80}:\d+\] ",),
)

KTHENA = Profile(
    program="kthena",
    marks=(r"kthena[./]downloader", r" - downloader - ", r"volcano-sh/downloader"),
)

CLIENTS = Profile(
    errors=(r"is deprecated and no longer works",),
    harmless=(r"Retrying in \d|\[Retry \d+/\d+\]|^Error while downloading from ",),
    progress=(
        r"[Dd]ownload(?:ed)? (?:completed )?successfully|Successfully (?:downloaded|copied)",
    ),
    milestones=(
        Milestone(Phase.DOWNLOADING, rf"Fetching \d+ files:{BAR}", "{done} of {total} files"),
        *(
            Milestone(
                Phase.DOWNLOADING,
                rf"{title}:{BAR}{_RATE_AND_REST}",
                "{done} of {total}, {rate}, {left} left",
            )
            for title in (r"safetensors", r"gguf", r"Downloading \(incomplete total\.\.\.\)")
        ),
    ),
)
