"""What the extractor tells serving of a pod that is starting."""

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
    """The pod goes round in tries. One that waits, or is held up at one step, keeps its stage."""
    held_up = failure.reason in (Reason.STARTUP_STALLED, Reason.ENGINE_NOT_READY)
    return not (held_up or is_wait(failure))


def is_shown_beside_failure(progress: Progress) -> bool:
    """Only what a log says is. Otherwise each turn of a crash loop would rewrite the status."""
    return progress.stage in _FROM_LOG or progress.percent is not None
