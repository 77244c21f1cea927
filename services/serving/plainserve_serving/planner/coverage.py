"""Keeps our disruption budget off the pods that a user's own selects.

Kubernetes refuses to evict a pod that two budgets cover.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from plainserve.api import labels, names
from plainserve.api.meta import Json, Object
from plainserve.api.names import Slot
from plainserve_serving.manifests import children
from plainserve_serving.planner.context import PlanInput
from plainserve_serving.planner.layout import Layout

_Labels = Mapping[str, str]


class Exclusion(NamedTuple):
    """What our selector needs to pass over the user's pods, and the pods that it then misses."""

    expressions: list[Json]
    slots: set[Slot]


def exclude(
    owner: Object, layout: Layout, context: PlanInput, selectors: Sequence[Json]
) -> Exclusion:
    """A selector has no "or". Where no one label tells the pods apart, their group is left out."""
    pods = _labels_by_slot(owner, layout, context) if selectors else {}
    theirs = {slot for slot, own in pods.items() if any(_matches(s, own) for s in selectors)}
    found = Exclusion([], set())

    def leave_out(key: str, values: set[str | None]) -> None:
        if None in values:
            found.expressions.append({"key": key, "operator": "Exists"})
        if listed := sorted(value for value in values if value is not None):
            found.expressions.append({"key": key, "operator": "NotIn", "values": listed})
        found.slots.update(slot for slot, own in pods.items() if own.get(key) in values)

    for key in sorted({key for selector in selectors for key in _keys(selector)}):
        ours = {own.get(key) for slot, own in pods.items() if slot not in theirs}
        leave_out(key, {pods[slot].get(key) for slot in theirs - found.slots} - ours)
    rest = theirs - found.slots
    leave_out(labels.GROUP_NAME, {names.group_name(owner.name, slot.group) for slot in rest})
    return found


def _labels_by_slot(owner: Object, layout: Layout, context: PlanInput) -> dict[Slot, _Labels]:
    """A pod that is missing has the labels that it will get, so its loss changes no selector."""
    found: dict[Slot, _Labels] = {}
    for entry, replica in layout.replicas():
        template = context.template(entry.role, replica)
        for position in range(replica.size):
            slot = entry._replace(position=position)
            if pod := replica.pods.get(position):
                found[slot] = pod.metadata.labels
                continue
            given = children.unreserved(template.at(position), "labels") if template else {}
            ours = children.pod_labels(owner, slot, replica.revision, replica.role_hash)
            found[slot] = given | ours | {labels.SERVING_NAME: owner.name}
    return found


def _keys(selector: Json) -> list[str]:
    expressions = selector.get("matchExpressions", ())
    return [*selector.get("matchLabels", ()), *(expression["key"] for expression in expressions)]


def _matches(selector: Json, own: _Labels) -> bool:
    def holds(expression: Json) -> bool:
        key, operator = expression["key"], expression["operator"]
        found = own.get(key) in expression["values"] if operator.endswith("In") else key in own
        return found == (operator in ("In", "Exists"))

    wanted = selector.get("matchLabels", {})
    return wanted.items() <= own.items() and all(map(holds, selector.get("matchExpressions", ())))
