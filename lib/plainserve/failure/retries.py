"""Whether another try can cure a failure. The causes are sorted in retries.toml."""

from importlib import resources

import msgspec

from plainserve.api import labels
from plainserve.api.pod import Pod
from plainserve.failure import Failure

MOST_TRIES = 3


class _Causes(msgspec.Struct, forbid_unknown_fields=True):
    futile: frozenset[str]
    passing: frozenset[str]


_CAUSES = msgspec.toml.decode(
    resources.files(__package__).joinpath("retries.toml").read_bytes(), type=_Causes
)
FUTILE = _CAUSES.futile
"""The causes that no retry can cure."""
PASSING = _CAUSES.passing
"""The causes that may end by themselves."""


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
    count = pod.metadata.annotations.get(labels.ATTEMPTS, "")
    return int(count) if count.isdecimal() and len(count) < 10 else 0


def is_out_of_tries(failure: Failure, pod: Pod) -> bool:
    """The pod or its container has just ended once too often, and nothing outside is to blame."""
    ended = failure.exit_code is not None or pod.ended
    if not ended or failure.cause in PASSING or is_trying(failure, pod):
        return False
    return recreations(pod) + failure.restart_count + 1 >= MOST_TRIES
