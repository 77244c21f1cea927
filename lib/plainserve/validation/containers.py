"""The API server's rules for a container's variables and resources."""

import re
from collections.abc import Iterator

from plainserve.api.meta import Json
from plainserve.api.quantity import parse_quantity
from plainserve.validation import formats
from plainserve.validation.structure import suggestion
from plainserve.validation.violation import Path, Violation, quoted

_POD_FIELDS = (
    *("metadata.name", "metadata.namespace", "metadata.uid"),
    *("spec.nodeName", "spec.host", "spec.serviceAccountName"),
    *("status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs"),
)
_SUBSCRIPT = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")
_RESOURCE_FIELD = re.compile(r"(?:limits|requests)\.(cpu|memory|ephemeral-storage|hugepages-.+)")
_CPU_DIVISORS = ("1m", "1")
_BYTE_DIVISORS = ("1", *(f"1{unit}" for unit in "kMGTPE"), *(f"1{unit}i" for unit in "KMGTPE"))
STANDARD_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_HUGE_PAGES = "hugepages-"


def check_env(env: list[Json | None] | None, path: Path) -> Iterator[Violation]:
    for variable, here in formats.items(env, path):
        yield from formats.VARIABLE_NAME.check(variable.get("name"), (*here, "name"))
        sources = variable.get("valueFrom")
        if sources is None:
            continue
        if variable.get("value"):
            yield Violation((*here, "valueFrom"), "cannot be combined with value; keep one of them")
        yield from _check_one_source(sources, (*here, "valueFrom"), "secretKeyRef or fieldRef")
        for kind, source in sources.items():
            if isinstance(source, dict):
                yield from _check_source(kind, source, (*here, "valueFrom", kind))


def check_env_from(env_from: list[Json | None] | None, path: Path) -> Iterator[Violation]:
    for entry, here in formats.items(env_from, path):
        yield from formats.VARIABLE_NAME.check(entry.get("prefix") or None, (*here, "prefix"))
        sources: Json = {
            kind: entry[kind] for kind in ("secretRef", "configMapRef") if kind in entry
        }
        yield from _check_one_source(sources, here, "secretRef or configMapRef")
        for kind, source in sources.items():
            if source is not None:
                yield from formats.OBJECT_NAME.check(source.get("name", ""), (*here, kind, "name"))


def _check_one_source(sources: Json, path: Path, examples: str) -> Iterator[Violation]:
    if not sources or sum(source is not None for source in sources.values()) > 1:
        yield Violation(path, f"must have exactly one source, such as {examples}")


def _check_source(kind: str, source: Json, path: Path) -> Iterator[Violation]:
    if kind in ("secretKeyRef", "configMapKeyRef"):
        yield from formats.OBJECT_NAME.check(source.get("name", ""), (*path, "name"))
        yield from formats.DATA_KEY.check(source.get("key"), (*path, "key"))
    elif kind == "fieldRef":
        yield from formats.check_choice(source.get("apiVersion"), ("", "v1"), (*path, "apiVersion"))
        field = source.get("fieldPath")
        if subscript := _SUBSCRIPT.fullmatch(field or ""):
            key = subscript[2].lower() if subscript[1] == "annotations" else subscript[2]
            yield from formats.QUALIFIED_NAME.check(key, (*path, "fieldPath"))
        else:
            yield from formats.check_choice(field, _POD_FIELDS, (*path, "fieldPath"))
    elif kind == "resourceFieldRef" and (resource := source.get("resource")) is not None:
        match = _RESOURCE_FIELD.fullmatch(resource)
        if match is None:
            problem = f"must be a request or limit, such as limits.memory, not {quoted(resource)}"
            yield Violation((*path, "resource"), problem)
        elif divisor := parse_quantity(source.get("divisor")):
            allowed = _CPU_DIVISORS if match[1] == "cpu" else _BYTE_DIVISORS
            if divisor not in map(parse_quantity, allowed):
                yield from formats.check_choice(source["divisor"], allowed, (*path, "divisor"))


def check_resources(resources: Json | None, path: Path) -> Iterator[Violation]:
    limits, requests = ((resources or {}).get(side) or {} for side in ("limits", "requests"))
    for side, amounts in (("limits", limits), ("requests", requests)):
        for name, amount in amounts.items():
            if amount is not None and (
                problem := _name_problem(name) or _amount_problem(name, amount)
            ):
                yield Violation((*path, side, name), problem)
    for name, amount in requests.items():
        if problem := _request_problem(name, amount, limits):
            yield Violation((*path, "requests", name), problem)
    names = {*limits, *requests}
    if any(name.startswith(_HUGE_PAGES) for name in names) and not names & {"cpu", "memory"}:
        yield Violation(path, "huge pages need cpu or memory beside them")


def _is_extended(name: str) -> bool:
    return "/" in name and "kubernetes.io/" not in name


def _name_problem(name: str) -> str:
    if name in STANDARD_RESOURCES or name.startswith(_HUGE_PAGES):
        return ""
    if (
        "/" in name
        and formats.QUALIFIED_NAME.fits(f"requests.{name}")
        and formats.QUALIFIED_NAME.fits(name)
    ):
        return "must not start with 'requests.'" if name.startswith("requests.") else ""
    known = (*STANDARD_RESOURCES, "nvidia.com/gpu")
    nearest = (
        ' (did you mean "nvidia.com/gpu"?)' if "gpu" in name.lower() else suggestion(name, known)
    )
    return f"must be {', '.join(STANDARD_RESOURCES)}, hugepages-<size> or <domain>/<name>{nearest}"


def _amount_problem(name: str, text: object) -> str:
    amount = parse_quantity(text)
    if amount is None or amount < 0:
        return f"must be a quantity of 0 or more, such as 2, 500m or 8Gi, not {quoted(text)}"
    if _is_extended(name) and amount.denominator != 1:
        return f"must be a whole number of devices, not {quoted(text)}"
    if name.startswith(_HUGE_PAGES):
        page = parse_quantity(name.removeprefix(_HUGE_PAGES))
        if not page or page < 0 or page.denominator != 1 or amount % page:
            return f"must be a whole number of pages of a valid size, not {quoted(text)}"
    return ""


def _request_problem(name: str, text: object, limits: Json) -> str:
    request, limit = parse_quantity(text), parse_quantity(limits.get(name))
    exact = _is_extended(name) or name.startswith(_HUGE_PAGES)
    if request is None:
        return ""
    if exact and name not in limits:
        return "needs a limit of the same amount; for devices the limit alone is enough"
    if limit is not None and (request != limit if exact else request > limit):
        relation = "equal" if exact else "not be above"
        return f"must {relation} its limit of {quoted(limits[name])}, but is {quoted(text)}"
    return ""
