"""A starting pod's progress, and whether it is shown beside a failure."""

from plainserve.api.meta import Record
from plainserve.api.reasons import Reason, is_wait
from plainserve.api.status import Progress, Stage
from plainserve.failure import Failure

_FROM_LOG = (Stage.LOADING_WEIGHTS, Stage.COMPILING, Stage.WARMING_UP)


class PodProgress(Record, frozen=True):
    """One pod's progress. extractor.proto describes each field."""

    namespace: str = ""
    pod: str = ""
    pod_uid: str = ""
    workload: str = ""
    progress: Progress | None = None


def hides_progress(failure: Failure) -> bool:
    """A pod that keeps retrying shows no stage. One that waits or is stuck at a step does."""
    held_up = failure.reason in (Reason.STARTUP_STALLED, Reason.ENGINE_NOT_READY)
    return not (held_up or is_wait(failure))


def is_shown_beside_failure(progress: Progress) -> bool:
    """Only progress from a log is shown, or each turn of a crash loop would rewrite the status."""
    return progress.stage in _FROM_LOG or progress.percent is not None
