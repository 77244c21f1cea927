"""Decides what to read about a failure, and what its log and Events add to its classification."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from plainserve.api import labels
from plainserve.api.meta import EPOCH, Object, Record
from plainserve.api.pod import Pod
from plainserve.api.reasons import Reason
from plainserve.failure import EvidenceSource
from plainserve.failure.causes import Source, rule_for
from plainserve.failure.lifetime import GANG_WAITS
from plainserve_extractor.classifier import pod_rules
from plainserve_extractor.classifier.classification import Classification
from plainserve_extractor.classifier.container_rules import HUNG
from plainserve_extractor.diagnosis import Diagnosis, logs, probes, signals, status_text
from plainserve_extractor.diagnosis.logs import KILLED_WHILE_LOADING

_EXPLAINED_BY_LOG = (Reason.CRASHED, Reason.DOWNLOADER_FAILED, Reason.INIT_FAILED)
_EXPLAINED_BY_EVENTS = (
    Reason.SCHEDULING_FAILED,
    Reason.STARTUP_STALLED,
    Reason.ENGINE_NOT_READY,
    Reason.TERMINATED,
)
# The kubelet has got past whatever it warned of before one of these.
_STEPS = ("SuccessfulAttachVolume", "Pulling", "Pulled", "Created", "Started")
# By the reasons of the cluster autoscaler's Events and of Karpenter's, whether a node is coming.
_NODE_NEWS = {
    "TriggeredScaleUp": True,
    "Nominated": True,
    "NotTriggerScaleUp": False,
    "FailedScaleUp": False,
}
_KARPENTER_REFUSES = "Failed to schedule pod"
# A pod that waits sends no watch event when an Event explains it, or takes that back.
_REREAD_STALL = timedelta(seconds=30)
_REREAD_SOONEST, _REREAD_LATEST = timedelta(seconds=5), timedelta(minutes=1)
# A repeated Event is throttled to one in five minutes, and a kill has a grace period.
_REPEATED_WITHIN = timedelta(minutes=10)
_STOPPED_ANSWERING = rule_for("ReadinessProbeFailed", Source.FIELDS)


class _Series(Record, frozen=True):
    last_observed_time: datetime | None = None


class _Subject(Record, frozen=True):
    kind: str = ""
    field_path: str = ""


class PodEvent(Object, frozen=True):
    """A Kubernetes Event about a pod or its PodGroup, cut down to the fields that we read."""

    type: str = ""
    reason: str = ""
    message: str = ""
    involved_object: _Subject = _Subject()
    last_timestamp: datetime | None = None
    event_time: datetime | None = None
    series: _Series | None = None

    @property
    def time(self) -> datetime:
        repeated = self.series.last_observed_time if self.series else None
        return (
            repeated or self.last_timestamp or self.event_time or self.metadata.creation_timestamp
        )


def runs_to_read(classification: Classification) -> tuple[bool, ...]:
    """The values of the log's `previous` flag to try, in order."""
    if classification.reason not in _EXPLAINED_BY_LOG or classification.container is None:
        return ()
    if _was_killed_as_hung(classification):
        return ()
    # The kubelet restarts at once, so the run that has just ended may be the previous one by now.
    return (False, True) if classification.container.state.terminated else (True,)


def _was_killed_as_hung(classification: Classification) -> bool:
    """Our own check has said why. The log has at most errors that the engine survived."""
    return HUNG.search(classification.diagnosis.evidence.lower()) is not None


def events_to_read(
    classification: Classification, pod: Pod, from_log: Diagnosis
) -> list[dict[str, str]]:
    """The fields of each object whose Events may say more."""
    subjects = [{"uid": pod.uid}] if _wants_own_events(classification, pod, from_log) else []
    if _waits_for_gang(classification) and (
        group := pod.metadata.annotations.get(labels.POD_GROUP)
    ):
        subjects.append({"kind": "PodGroup", "name": group})
    return subjects


def reread_after(classification: Classification, pod: Pod, now: datetime) -> timedelta | None:
    """When to read the Events again, if they may change while the pod does not."""
    if classification.reason == Reason.STARTUP_STALLED:
        return _REREAD_STALL
    if classification.reason != Reason.SCHEDULING_FAILED or now >= pod_rules.node_wait_ends(pod):
        return None
    # An autoscaler mostly answers within seconds, and must be heard before an alert fires.
    return min(max((now - (classification.since or now)) / 4, _REREAD_SOONEST), _REREAD_LATEST)


def with_node_news(
    classification: Classification, pod: Pod, events: Sequence[PodEvent], now: datetime
) -> Classification:
    """For a pod that no node fits: a wait, if an autoscaler's last word is that one is coming."""
    news = [e for e in events if e.reason in _NODE_NEWS or e.message.startswith(_KARPENTER_REFUSES)]
    last = _latest(news)
    if last and _NODE_NEWS.get(last.reason) and now < pod_rules.node_wait_ends(pod):
        return pod_rules.awaiting_node(classification)
    return conclude(classification, Diagnosis(), events) or classification


def _latest(events: Iterable[PodEvent]) -> PodEvent | None:
    return max(events, key=lambda event: (event.time, event.version), default=None)


def _waits_for_gang(classification: Classification) -> bool:
    """Volcano says why it will not admit a group only in an Event of its PodGroup."""
    return classification.diagnosis.cause == GANG_WAITS


def _wants_own_events(classification: Classification, pod: Pod, from_log: Diagnosis) -> bool:
    if classification.reason != Reason.CRASHED or classification.container is None:
        return classification.reason in _EXPLAINED_BY_EVENTS
    if pod.ended:
        return True  # the kubelet says that it evicted the pod only after it has stopped it
    spec = pod.container_spec(classification.container.name)
    probed = spec.liveness_probe is not None or spec.startup_probe is not None
    # An engine that handles SIGTERM exits with 0.
    return probed and (classification.exit_code == 0 or _was_signalled(classification, from_log))


def has_more_to_read(classification: Classification) -> bool:
    return classification.reason in _EXPLAINED_BY_EVENTS or bool(runs_to_read(classification))


def conclude(
    classification: Classification,
    from_log: Diagnosis,
    events: Sequence[PodEvent],
    address: str = "",
) -> Classification | None:
    """The classification with the best evidence, or None if nothing was learnt.

    `address` is where the run that ended said that it listens.
    """
    if classification.reason == Reason.SCHEDULING_FAILED:
        return (
            _with_gangs_reason(classification, events) if _waits_for_gang(classification) else None
        )
    if eviction := _latest(event for event in events if event.reason == "Evicted"):
        found = status_text.node_verdict(eviction.message)
        what = classification.what if classification.exit_code is None else ""
        return replace(classification, what=what, diagnosis=found, source=EvidenceSource.EVENT)
    if classification.reason == Reason.TERMINATED:
        return None
    known = classification.diagnosis
    if logs.is_signal_only(known):  # any error that the log shows says more
        known = Diagnosis(hint=classification.spare_hint)
    # "Told to stop" leaves open by whom, which a probe's Event says.
    causes = {found.cause for found in (known, from_log) if found.evidence}
    explained = causes - {"", KILLED_WHILE_LOADING.cause}
    event = None if explained else _telling_event(classification, from_log, events)
    if event is not None:
        served = classification.was_ready or classification.had_clients
        diagnosis, source = (
            status_text.pod_event(event.message, served=served),
            EvidenceSource.EVENT,
        )
        if classification.was_ready and diagnosis.cause == _STOPPED_ANSWERING.cause:
            diagnosis = Diagnosis.of(_STOPPED_ANSWERING, diagnosis.evidence)
        diagnosis = probes.unreachable(address, event.message) or diagnosis
    elif not logs.is_wrapper(from_log):
        diagnosis, source = from_log, EvidenceSource.LOG
    elif known.evidence:
        return None
    else:
        # The log has only a wrapper, such as "Engine core initialization failed". Quote it for
        # want of anything else, but rank it low, so that it never replaces an earlier real error.
        diagnosis, source = from_log, EvidenceSource.POD_STATUS
    if not diagnosis.evidence or (known.cause and not diagnosis.cause):
        return None
    # After an exit code, `what` only stands in for missing evidence.
    what = classification.what if classification.exit_code is None else ""
    diagnosis = diagnosis.or_hint(known.hint)
    return replace(classification, what=what, diagnosis=diagnosis, source=source)


def _with_gangs_reason(
    classification: Classification, events: Sequence[PodEvent]
) -> Classification | None:
    since = classification.since - _REPEATED_WITHIN if classification.since else EPOCH
    for event in sorted(events, key=lambda event: (event.time, event.version), reverse=True):
        diagnosis = status_text.scheduling(event.message)
        # The pod's own Events repeat what it said earlier.
        if (
            event.involved_object.kind != "Pod"
            and event.time >= since
            and diagnosis.cause not in {"", GANG_WAITS}
        ):
            return replace(classification, diagnosis=diagnosis, source=EvidenceSource.EVENT)
    return None


def _was_signalled(classification: Classification, from_log: Diagnosis) -> bool:
    causes = classification.diagnosis.cause, from_log.cause
    return signals.is_stop(classification.exit_code) or KILLED_WHILE_LOADING.cause in causes


def _telling_event(
    classification: Classification, from_log: Diagnosis, events: Sequence[PodEvent]
) -> PodEvent | None:
    # A pod that has a node is past its FailedScheduling.
    warnings = [e for e in events if e.type == "Warning" and e.reason != "FailedScheduling"]
    if classification.reason == Reason.CRASHED and classification.container is not None:
        here = f"{{{classification.container.name}}}"
        since = classification.since - _REPEATED_WITHIN if classification.since else EPOCH
        own = [
            event
            for event in events
            if here in (event.involved_object.field_path or here) and event.time >= since
        ]
        # A startup probe fails on every engine that is loading; it counts only if it killed.
        killed = _was_signalled(classification, from_log) or any(
            "failed startup probe" in event.message for event in own
        )
        kinds = ("Liveness probe", "Startup probe") if killed else ("Liveness probe",)
        warnings = [e for e in own if e.type == "Warning" and e.message.startswith(kinds)]
    if classification.reason != Reason.STARTUP_STALLED:
        return _latest(warnings)
    last = _latest([*warnings, *(event for event in events if event.reason in _STEPS)])
    return last if last and (last.type == "Warning" or last.reason == "Pulling") else None
