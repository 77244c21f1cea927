"""Finds the workload that a pod belongs to, of any kind, and the pods of the kinds to watch."""

from collections.abc import Collection

from plainserve.adapters import ADAPTERS
from plainserve.adapters.pod import PodWorkload
from plainserve.adapters.workload import Membership, Workload
from plainserve.api.pod import Pod

# Each is by its name in the extractor's `--workloads`.
OPERATORS = {a.flag_value: a for a in ADAPTERS if a.flag_value and a.label_keys}
BUILT_IN = {a.flag_value: a for a in ADAPTERS if a.flag_value and not a.label_keys}
# An operator may run its pods through a Deployment or a StatefulSet, so its labels count first.
_BY_PRECEDENCE = OPERATORS | BUILT_IN


def membership(pod: Pod) -> Membership:
    for adapter in _BY_PRECEDENCE.values():
        if member := adapter.membership(pod):
            return member
    return Membership()


def selectors(names: Collection[str]) -> list[str]:
    """Label selectors for the pods of these kinds, such that no pod matches two."""
    terms = [
        [*([adapter.label_keys.name] if adapter.label_keys else []), *adapter.watch_selector]
        for adapter in _adapters(names)
    ]
    return [
        ",".join([*own, *(f"!{earlier[0]}" for earlier in terms[:at])])
        for at, own in enumerate(terms)
    ]


def is_chosen(pod: Pod, names: Collection[str]) -> bool:
    """Of the pods that the selectors bring, whether this one is of these kinds."""
    adapter = next((adapter for adapter in _adapters(names) if adapter.membership(pod)), None)
    # Nothing says that a pod which stands alone is a server, so it may be meant to end.
    has_finished = adapter is PodWorkload and pod.status.phase == "Succeeded"
    return adapter is not None and not has_finished


def _adapters(names: Collection[str]) -> list[type[Workload]]:
    return [adapter for name, adapter in _BY_PRECEDENCE.items() if name in names]
