"""Compares a stored child with the wanted one, and gives the patch that repairs it."""

import json
from typing import Any

from plainserve.api import kinds, labels
from plainserve.api.meta import Json, ObjectWithSpec

# The server fills these in, and they are not ours to set.
_ALLOCATED = ("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy")
_OUR_ANNOTATIONS = (
    labels.URL,
    labels.BOOSTER_REPLICAS,
    labels.BOOSTER_QUEUE,
    labels.PICKED_SCHEDULER,
    labels.HELPER_IMAGE,
)


def with_replica_record(serving: Json, picked_scheduler: str) -> Json:
    """Notes on the ModelServing what a later reconcile must know, even after a restart."""
    notes = {labels.BOOSTER_REPLICAS: json.dumps(_counts(serving["spec"]), sort_keys=True)}
    notes |= {labels.PICKED_SCHEDULER: picked_scheduler} if picked_scheduler else {}
    metadata = serving["metadata"]
    return serving | {"metadata": metadata | {"annotations": metadata["annotations"] | notes}}


def repair(wanted: Json, stored: ObjectWithSpec) -> Json | None:
    """A merge patch, or None if there is nothing to repair. Others' labels and annotations stay."""
    have, spec = stored.decode_spec(), wanted["spec"]
    if wanted["kind"] == kinds.SERVICE.name:
        have = {field: value for field, value in have.items() if field not in _ALLOCATED}
    elif wanted["kind"] == kinds.MODEL_SERVING.name:
        spec = _keeping_theirs(
            spec, have, stored.metadata.annotations.get(labels.BOOSTER_REPLICAS, "")
        )
    metadata, ours = stored.metadata, wanted["metadata"]
    keys = {*_OUR_ANNOTATIONS, *ours.get("annotations", {})}
    # A queue that the user put on the child itself stays, while the ModelBooster names none.
    keys |= {labels.QUEUE_NAME} if labels.BOOSTER_QUEUE in metadata.annotations else set()
    annotations = {key: value for key, value in metadata.annotations.items() if key in keys}
    changes = {
        "labels": {
            key: value for key, value in ours["labels"].items() if metadata.labels.get(key) != value
        },
        "annotations": _difference(annotations, ours.get("annotations", {})),
    }
    changes = {field: value for field, value in changes.items() if value}
    difference = _difference(have, spec)
    if not (changes or difference):
        return None
    # The version keeps us from undoing a scale that we have not seen yet.
    return {
        "metadata": changes | {"resourceVersion": metadata.resource_version},
        "spec": difference,
    }


def _counts(spec: Json) -> dict[str, Any]:
    roles = spec.get("template", {}).get("roles", ())
    return {
        "groups": spec.get("replicas"),
        **{role["name"]: role.get("replicas") for role in roles},
    }


def _keeping_theirs(spec: Json, have: Json, record: str) -> Json:
    """A count is written only when the booster's own value changes, so an autoscaler can own it."""
    try:
        written = dict(json.loads(record))
    except (ValueError, TypeError):
        written = {}
    theirs = _counts(have)
    counts = {
        name: theirs[name] if written.get(name) == count and theirs.get(name) is not None else count
        for name, count in _counts(spec).items()
    }
    template = spec["template"] | {
        "roles": [role | {"replicas": counts[role["name"]]} for role in spec["template"]["roles"]]
    }
    # The schema forbids removing it, or changing its counts.
    if "gangPolicy" in have.get("template", {}):
        template["gangPolicy"] = have["template"]["gangPolicy"]
    return spec | {"replicas": counts["groups"], "template": template}


def _difference(have: Json, want: Json) -> Json:
    patch: Json = dict.fromkeys(have.keys() - want.keys())
    for field, value in want.items():
        old = have.get(field)
        if old != value:
            patch[field] = (
                _difference(old, value)
                if isinstance(old, dict) and isinstance(value, dict)
                else value
            )
    return patch
