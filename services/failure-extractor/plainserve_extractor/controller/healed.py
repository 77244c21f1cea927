"""Publishes the last crash of each Ready pod, which serving may never have seen stand."""

from msgspec import structs

from plainserve.api.meta import utc_now
from plainserve.api.pod import Pod
from plainserve.failure import Failure
from plainserve_extractor.classifier import enrichment
from plainserve_extractor.classifier.classification import Classification, to_failure
from plainserve_extractor.classifier.container_rules import healed_crash
from plainserve_extractor.controller.evidence_queue import EvidenceQueue
from plainserve_extractor.controller.evidence_reader import EvidenceRequest
from plainserve_extractor.controller.updates import Healed, Updates


class HealedCrashes:
    """Each is published once, after its log has been read."""

    def __init__(self, feed: Updates, queue: EvidenceQueue | None) -> None:
        self._feed, self._queue = feed, queue
        self._unread: dict[str, EvidenceRequest] = {}

    def on_pod(self, pod: Pod, cleared: Failure | None) -> None:
        """`cleared` is the failure that this state of the pod has ended, if its log was read."""
        crash = healed_crash(pod) if pod.ready else None
        unread = self._unread.get(pod.uid)
        if unread and not (crash and crash.since == unread.classification.since):
            self.on_evidence(unread, None)
        if crash is None or pod.uid in self._unread or self._is_published(pod, crash):
            return
        if cleared and cleared.last_exit_time == crash.since:
            version = pod.metadata.resource_version
            self._publish(structs.replace(cleared, resource_version=version))
        elif self._queue and enrichment.has_more_to_read(crash):
            request = self._unread[pod.uid] = EvidenceRequest(pod, crash)
            self._queue.open(request)
        else:
            self._publish(to_failure(crash, pod, utc_now()))

    def on_evidence(self, request: EvidenceRequest, better: Classification | None) -> None:
        if self._unread.get(request.pod.uid) is request:
            del self._unread[request.pod.uid]
            self._publish(to_failure(better or request.classification, request.pod, utc_now()))

    def forget(self, pod: Pod) -> None:
        if unread := self._unread.get(pod.uid):
            self.on_evidence(unread, None)
        self._feed.remove(("healed", pod.uid))

    def _is_published(self, pod: Pod, crash: Classification) -> bool:
        last = self._feed.get(("healed", pod.uid))
        return isinstance(last, Healed) and last.failure.last_exit_time == crash.since

    def _publish(self, failure: Failure) -> None:
        self._feed.publish(("healed", failure.pod_uid), Healed(failure))
