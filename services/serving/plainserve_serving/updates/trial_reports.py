"""What the extractor has last said of the pods of trials."""

from collections.abc import Callable

from plainserve.api.meta import Key
from plainserve.api.status import Progress
from plainserve.failure import Failure
from plainserve.failure.startup import PodProgress


class TrialReports:
    """By pod UID. The extractor takes each report back when its pod goes."""

    def __init__(self) -> None:
        self.failures: dict[str, Failure] = {}
        self.progress: dict[str, Progress] = {}
        self.on_report: Callable[[Key], None] = lambda _: None
        """Called with the ModelServing's key."""

    def hold_failure(self, failure: Failure, *, stands: bool) -> None:
        if stands:
            self.failures[failure.pod_uid] = failure
            self.on_report((failure.namespace, failure.workload))
        else:
            self.failures.pop(failure.pod_uid, None)

    def hold_progress(self, pod: PodProgress) -> None:
        if pod.progress:
            self.progress[pod.pod_uid] = pod.progress
            self.on_report((pod.namespace, pod.workload))
        else:
            self.progress.pop(pod.pod_uid, None)

    def clear(self) -> None:
        """The stream has ended, and the next one begins with all that stands."""
        self.failures.clear()
        self.progress.clear()
