"""Whether another try can cure a failure. The causes are sorted in retries.toml."""

from datetime import datetime, timedelta
from importlib import resources

import msgspec

from plainserve.api import labels
from plainserve.api.pod import Pod
from plainserve.api.reasons import DISRUPTIONS
from plainserve.failure import Failure

MOST_TRIES = 3
HEALTHY_FOR = timedelta(minutes=10)
"""As with the kubelet's back-off, a pod that has been Ready for this long starts its count anew."""
# A pod does not show for how long it had been Ready. A run of this length was more than a load.
_LONG_RUN = timedelta(hours=1)
_OWN_EVICTION = "EphemeralStorageExceeded"


class _Causes(msgspec.Struct, forbid_unknown_fields=True):
    futile: frozenset[str]
    passing: frozenset[str]
    outside: frozenset[str]
    unreachable: frozenset[str]


_CAUSES = msgspec.toml.decode(
    resources.files(__package__).joinpath("retries.toml").read_bytes(), type=_Causes
)
FUTILE = _CAUSES.futile
"""The causes that no retry can cure."""
PASSING = _CAUSES.passing
"""The causes that may end by themselves."""
UNREACHABLE = _CAUSES.unreachable
"""The causes that an outage and a wrong address have in common."""
OUTSIDE = _CAUSES.outside | UNREACHABLE
"""The causes that would hit any revision of the model."""


def is_disruption(failure: Failure) -> bool:
    """The pod has lost its node through no fault of its own."""
    return failure.reason in DISRUPTIONS and failure.cause != _OWN_EVICTION


def is_trying(failure: Failure, pod: Pod) -> bool:
    """Whether a later try is downloading or loading. The failure stands until the pod is Ready."""
    if failure.pod_uid != pod.uid:
        return True
    blamed = pod.container(failure.container)
    if blamed is None:
        return pod.status.phase == "Running"
    passed = blamed.completed and pod.runs_to_completion(blamed.name)
    return passed or blamed.state.running is not None


def recreations(pod: Pod) -> int:
    """How many failed pods had this one's name before it."""
    return _count(pod, labels.ATTEMPTS)


def _count(pod: Pod, annotation: str) -> int:
    count = pod.metadata.annotations.get(annotation, "")
    return int(count) if count.isdecimal() and len(count) < 10 else 0


def to_forgive(pod: Pod) -> tuple[int, datetime] | None:
    """A Ready pod's failures so far, and when they cease to count. Serving notes that on it."""
    since = pod.changed_at("Ready") if pod.ready else None
    if since is None:
        return None
    failures = recreations(pod) + max((c.restart_count for c in pod.long_running), default=0)
    return (failures, since + HEALTHY_FOR) if failures > _count(pod, labels.FORGIVEN) else None


def forgiven(failure: Failure, pod: Pod) -> int:
    """How many of the failures before this one were disruptions, or preceded a healthy time."""
    blamed = pod.container(failure.container)
    run, changed = blamed.last_exit if blamed else None, pod.changed_at("Ready")
    if run and run.started_at and changed and changed - run.started_at >= _LONG_RUN:
        return recreations(pod) + failure.restart_count
    return _count(pod, labels.FORGIVEN)


def tries(failure: Failure, pod: Pod) -> int:
    """The failures that count, with this one."""
    return recreations(pod) + failure.restart_count + 1 - forgiven(failure, pod)


def is_out_of_tries(failure: Failure, pod: Pod) -> bool:
    """The pod or its container has just ended once too often, and nothing outside is to blame."""
    ended = failure.exit_code is not None or pod.ended
    if not ended or failure.cause in PASSING or is_trying(failure, pod):
        return False
    return tries(failure, pod) >= MOST_TRIES
