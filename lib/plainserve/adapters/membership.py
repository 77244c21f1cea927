"""Finds the workload that a pod belongs to, of any kind, and the pods of the kinds to watch."""

from collections.abc import Collection

from plainserve.adapters import ADAPTERS
from plainserve.adapters.pod import PodWorkload
from plainserve.adapters.workload import Membership, Workload
from plainserve.api import labels
from plainserve.api.names import is_trial_pod
from plainserve.api.pod import Pod

TRIAL = "Trial"
"""The kind of workload of a pod that tries an edit. Its workload has the ModelServing's name."""
# Each is by its name in the extractor's `--workloads`.
OPERATORS = {a.flag_value: a for a in ADAPTERS if a.flag_value and a.label_keys}
BUILT_IN = {a.flag_value: a for a in ADAPTERS if a.flag_value and not a.label_keys}
# An operator may run its pods through a Deployment or a StatefulSet, so its labels count first.
_BY_PRECEDENCE = OPERATORS | BUILT_IN


def is_trial(pod: Pod) -> bool:
    """By its name too, since a template may give a model's own pods any label."""
    serving = pod.metadata.labels.get(labels.TRIAL_OF)
    return serving is not None and is_trial_pod(serving, pod.name)


def membership(pod: Pod) -> Membership:
    if is_trial(pod):
        owner = pod.controller
        return Membership(TRIAL, pod.metadata.labels[labels.TRIAL_OF], owner.uid if owner else "")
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
    return adapter is not None and not has_finished and not is_trial(pod)


def _adapters(names: Collection[str]) -> list[type[Workload]]:
    return [adapter for name, adapter in _BY_PRECEDENCE.items() if name in names]
