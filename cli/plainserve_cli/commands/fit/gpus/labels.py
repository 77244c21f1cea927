"""The kinds of GPU that nodes' labels show, and which of them a pod may get."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from plainserve.api.meta import Json
from plainserve_cli.commands.fit.gpus import table
from plainserve_cli.commands.fit.gpus.table import Gpu
from plainserve_cli.commands.fit.sizes import GIB, MIB

Labels = Mapping[str, str]

_AWS = ("karpenter.k8s.aws", "eks.amazonaws.com")
_NAMES = (
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    *(f"{prefix}/instance-gpu-name" for prefix in _AWS),
)
_MEBIBYTES = ("nvidia.com/gpu.memory", *(f"{prefix}/instance-gpu-memory" for prefix in _AWS))
_MIG_MEMORY = re.compile(r"(nvidia\.com/(mig-.+))\.memory")
_SLICE = re.compile(r"[0-9]g\.([0-9]{1,3})gb")
# A label counts what the driver keeps, 0.46 GiB of an H100, and may be the nominal size.
_KEPT_BY_DRIVER = 0.46 * GIB
_MOST_ABOVE_USABLE = 1.12


def gpus_for(pod_spec: Json, resource: str, nodes: Iterable[Labels]) -> list[Gpu]:
    """Each kind once, smallest first. `resource` is the one that the pod asks for, if any."""
    found = {gpu for labels in nodes if _admits(pod_spec, labels) for gpu in _gpus_of(labels)}
    wanted = resource.removesuffix(".shared") or "nvidia.com/gpu"
    kinds = (gpu for gpu in found if gpu.resource == wanted)
    return sorted(kinds, key=lambda gpu: (gpu.memory, gpu.name))


def share_of(gpu: Gpu, resource: str) -> Gpu:
    """What a pod that asks for `resource` gets of a GPU: a MIG slice, or the whole."""
    match = _SLICE.search(resource)
    if match is None or (memory := int(match[1]) * GIB - _KEPT_BY_DRIVER) >= gpu.memory:
        return gpu
    return Gpu(f"{gpu.name} mig-{match[0]}", max(memory, MIB), gpu.capability, resource)


def _gpus_of(labels: Labels) -> Iterator[Gpu]:
    name = next((labels[key] for key in _NAMES if labels.get(key)), "")
    memory = next((size for key in _MEBIBYTES if (size := _whole(labels.get(key)) * MIB)), 0)
    chip = table.of_chip(name)
    major, minor = (_whole(labels.get(f"nvidia.com/gpu.compute.{p}")) for p in ("major", "minor"))
    capability = float(f"{major}.{minor}") if major else chip[0].capability if chip else None
    for key, value in labels.items():
        if (match := _MIG_MEMORY.fullmatch(key)) and _whole(value):
            yield Gpu(f"{name} {match[2]}".strip(), _whole(value) * MIB, capability, match[1])
    partition = labels.get("cloud.google.com/gke-gpu-partition-size", "")
    if match := _SLICE.fullmatch(partition):
        yield Gpu(f"{name} {partition}", int(match[1]) * GIB - _KEPT_BY_DRIVER, capability)
    elif memory:
        same = (gpu for gpu in chip if 0.99 <= memory / gpu.memory <= _MOST_ABOVE_USABLE)
        unlisted = Gpu(name or "unnamed GPU", max(memory - _KEPT_BY_DRIVER, MIB))
        yield replace(next(same, unlisted), capability=capability)
    elif known := table.find(name):
        yield known


def _whole(text: str | None) -> int:
    return int(text) if text and re.fullmatch("[0-9]{1,9}", text) else 0


def _admits(pod_spec: Json, labels: Labels) -> bool:
    """By the pod's node selector and its required node affinity."""
    if not (pod_spec.get("nodeSelector") or {}).items() <= labels.items():
        return False
    affinity = (pod_spec.get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
    return any(
        all(_holds(rule, labels) for rule in term.get("matchExpressions") or ())
        for term in required.get("nodeSelectorTerms") or [{}]
    )


def _holds(rule: Json, labels: Labels) -> bool:
    value, values = labels.get(rule.get("key", "")), rule.get("values") or [""]
    outcomes = {
        "In": value in values,
        "NotIn": value not in values,
        "Exists": value is not None,
        "DoesNotExist": value is None,
        "Gt": _whole(value) > _whole(values[0]),
        "Lt": value is not None and _whole(value) < _whole(values[0]),
    }
    return outcomes.get(rule.get("operator", ""), True)
