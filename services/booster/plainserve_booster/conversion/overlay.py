"""Merges a worker's podTemplate over a generated pod, much as a strategic merge patch would."""

from collections.abc import Mapping, Sequence
from typing import Any

from plainserve.api.meta import Json
from plainserve.validation.pod_template import CONTAINER_LISTS, PROBE_HANDLERS, PROBES

# Lists whose items are matched by a field. Any other list is replaced.
MERGE_KEYS = {
    "initContainers": "name",
    "containers": "name",
    "volumes": "name",
    "env": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
    "ports": "containerPort",
}
# A headless worker serves no HTTP, so what is meant for the engine's server would kill it.
_ONLY_FOR_SERVERS = (*PROBES, "ports", "lifecycle")
_HANDLERS = (*PROBE_HANDLERS, "sleep")


def for_pod(patch: Json, aliases: Mapping[str, Sequence[str]], headless: str = "") -> Json:
    """The patch with its container names resolved for one pod.

    `aliases` has the containers that each name stands for there, if it is not the name itself.
    """

    def named(container: Json, name: str) -> Json:
        left_out = _ONLY_FOR_SERVERS if name == headless else ()
        return {k: v for k, v in container.items() if k not in left_out} | {"name": name}

    spec = dict(patch.get("spec") or {})
    for field in CONTAINER_LISTS:
        if spec.get(field):
            spec[field] = [
                named(container, name)
                for container in spec[field]
                for name in aliases.get(container["name"], [container["name"]])
            ]
    return patch | {"spec": spec}


def merge(base: Json, patch: Json) -> Json:
    merged = dict(base)
    if any(handler in patch for handler in _HANDLERS):
        # A probe or a hook has one handler, so another one replaces ours.
        merged = {k: v for k, v in base.items() if k in patch or k not in _HANDLERS}
    for field, value in patch.items():
        old = merged.get(field)
        if value is None:
            merged.pop(field, None)
        elif isinstance(value, dict):
            merged[field] = merge(old if isinstance(old, dict) else {}, value)
        elif isinstance(value, list) and isinstance(old, list) and field in MERGE_KEYS:
            merged[field] = _merge_list(old, value, field)
        else:
            merged[field] = value
    return merged


def _merge_list(base: list[Any], patch: list[Json], field: str) -> list[Any]:
    key, merged = MERGE_KEYS[field], list(base)
    positions = {item.get(key): index for index, item in enumerate(base)}
    for item in patch:
        if (index := positions.get(item.get(key))) is None:
            merged.append(item)
        else:
            # A variable or a volume has one source, so it is replaced as a whole.
            merged[index] = item if field in ("env", "volumes") else merge(merged[index], item)
    return merged
