"""The containers of a trial's pod. Each stands for one of the model's, and all run side by side.

Only our downloader, an engine's parser and `true` are ever run. The user's own programs, hooks and
probes may have effects that a trial must not.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from plainserve.api.meta import Json
from plainserve.engines import scripts
from plainserve.engines.engine import literal
from plainserve.validation.containers import STANDARD_RESOURCES
from plainserve_serving.manifests.trial_checks import Check, Subject
from plainserve_serving.manifests.trial_commands import (
    VISIBLE_DEVICES,
    EngineCommand,
    engine_command,
)

_DOWNLOAD = "plainserve-download"
_OUR_STEPS = (_DOWNLOAD, "plainserve-copy-scripts", "plainserve-wait-for-peers")
_KEPT_FIELDS = ("name", "image", "imagePullPolicy", "envFrom", "securityContext")
# A source that is silent for this long leaves the question open. A real start waits for longer.
_RETRY_SECONDS = 20
_SMALL = ("16Mi", "128Mi")
_CPU_REQUEST = "50m"
_WHOLE_VOLUME = "/plainserve-trial"
_FROM_THE_API = ("secret", "configMap", "projected")
# Every pod that mounts one of these sees the same files.
_SAME_EVERYWHERE = ("persistentVolumeClaim", "nfs", "image")
# With these, an engine's code or flags may come from a volume.
_SEARCH_PATHS = {"PATH", "PYTHONPATH", "PYTHONUSERBASE", "LD_PRELOAD"}
_CODE_FOLDER = re.compile(r"/(?:site|dist)-packages|/bin\b")
# Any other label or annotation may have a webhook mount a volume.
_MOUNTS_NOTHING = re.compile(
    r"(?:[\w.]+\.)?(?:volcano\.sh|plainserve\.io|prometheus\.io|karpenter\.sh)/"
    r"|(?:cluster-autoscaler|kubectl)\.kubernetes\.io/|scheduling\.k8s\.io/"
)
_METADATA_FIELD = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")


class Checker(NamedTuple):
    container: Json
    check: Check


def all_of(spec: Json) -> list[Json]:
    return [*(spec.get("initContainers") or ()), *spec["containers"]]


def of(pod: Json, *, fetch: bool, is_alike: bool) -> tuple[list[Json], list[Checker]]:
    """The init containers and the checks.

    `is_alike` says that admission gives the trial's pod whatever it gives the model's.
    """
    spec, checkers, others = pod["spec"], list[Checker](), list[Json]()
    fetches = fetch and any(_fills_cache(spec, container) for container in all_of(spec))
    steps = [_ours(pod, step) for step in all_of(spec) if fetches and _hands_over(step)]
    for container in all_of(spec):
        engine = engine_command(container)
        if _downloads(container):
            binding = is_alike and not _filled_by_others(spec, container)
            checkers.append(_downloader(pod, container, fetch=fetches, binding=binding))
        elif engine and not _may_parse_otherwise(spec, container, engine):
            checkers.append(_parser(pod, container, engine))
            checkers += _path(pod, container, engine) if is_alike else []
        elif not _hands_over(container):
            others.append(container)
    for container in others:
        checker = _presence(pod, container)
        covered = {need for other in checkers for need in _needs(spec, other.container)}
        if checker.check.skips or not covered.issuperset(_needs(spec, checker.container)):
            checkers.append(checker)
    return steps, checkers


def _program(container: Json) -> str:
    return next(iter(container.get("command") or ()), "")


def _hands_over(container: Json) -> bool:
    command = container.get("command") or ()
    return _program(container) == _DOWNLOAD and any(w.startswith("--hand-over-to") for w in command)


def _downloads(container: Json) -> bool:
    return _program(container) == _DOWNLOAD and not _hands_over(container)


def _fills_cache(spec: Json, container: Json) -> bool:
    """Only with links does it leave alone the files that a running engine reads."""
    args = container.get("args") or []
    if not _downloads(container) or not any(word.startswith("--link-dir=") for word in args):
        return False
    folder = args[args.index("--output-dir") + 1] if "--output-dir" in args[:-1] else ""
    mount = _mount_at(container, folder)
    return mount is not None and _kind(spec, mount) not in ("emptyDir", "ephemeral")


def _downloader(pod: Json, container: Json, *, fetch: bool, binding: bool) -> Checker:
    """An older image does not know --trial, and so ends without an answer."""
    made = _ours(pod, container)
    mode = "fetch" if fetch else "check"
    made["args"] = [*made["args"], f"--trial={mode}", f"--retry-seconds={_RETRY_SECONDS}"]
    return Checker(made, Check(Subject.WEIGHTS, binding))


def _ours(pod: Json, container: Json) -> Json:
    """A step of ours, with its own command, mounts and sizes."""
    resources = container.get("resources") or {}
    return _copy(pod, container, container["command"], _SMALL) | {
        "args": container.get("args") or [],
        "volumeMounts": container.get("volumeMounts") or [],
        "terminationMessagePath": container.get("terminationMessagePath") or "/dev/termination-log",
        "resources": {
            side: {name: size for name, size in sizes.items() if name in STANDARD_RESOURCES}
            for side in ("requests", "limits")
            if (sizes := resources.get(side))
        },
    }


def _parser(pod: Json, container: Json, engine: EngineCommand) -> Checker:
    memory = engine.parser.memory_request, engine.parser.memory_limit
    made = _copy(pod, container, engine.check, memory)
    if folder := container.get("workingDir"):
        made["workingDir"] = folder
    # A privileged container has all the node's devices, and the engine's imports may open them.
    if (context := made.get("securityContext", {})).get("privileged"):
        made["securityContext"] = _without(context, "privileged")
        made["volumeMounts"] = [_without(m, "mountPropagation") for m in made["volumeMounts"]]
    return Checker(made, Check(Subject.COMMAND))


def _without(values: Json, field: str) -> Json:
    return {key: value for key, value in values.items() if key != field}


def _may_parse_otherwise(spec: Json, container: Json, engine: EngineCommand) -> bool:
    """Files that a trial lacks may bring the engine a plugin, a patch or more flags."""
    search_paths = [v for v in container.get("env") or () if v["name"] in _SEARCH_PATHS]
    has_file = any(word.partition("=")[0] == "--config" for word in engine.reading.arguments)
    filled = _filled_by_others(spec, container)
    if filled and (has_file or search_paths):
        return True
    left_out = [mount for mount in _mounts(container) if not _is_harmless(spec, mount)]
    named = [container.get("workingDir"), *(variable.get("value") for variable in search_paths)]
    folders = [folder for text in filter(None, named) for folder in text.split(":") if folder]
    return any(
        _CODE_FOLDER.search(place)
        or any(_is_within(place, folder) or _is_within(folder, place) for folder in folders)
        for place in (mount["mountPath"] for mount in (*filled, *left_out))
    )


def _path(pod: Json, container: Json, engine: EngineCommand) -> list[Checker]:
    """Looks for a model that is served in place, from a claim or from the image."""
    metadata, spec, path = pod["metadata"], pod["spec"], posixpath.normpath(engine.reading.model)
    if (
        not path.startswith("/")
        or "$" in path
        or (container.get("lifecycle") or {}).get("postStart")
    ):
        return []
    mount, place = _mount_at(container, path), path
    if engine.reading.may_fetch and not (mount and mount.get("readOnly")):
        return []
    if mount:
        is_filled = any(mount["name"] in _writes(other) for other in _besides(spec, container))
        if is_filled or _kind(spec, mount) not in _SAME_EVERYWHERE or mount.get("subPathExpr"):
            return []
        inside = posixpath.relpath(path, mount["mountPath"])
        place = posixpath.normpath(
            posixpath.join(_WHOLE_VOLUME, mount.get("subPath") or "", inside)
        )
    elif any(_is_within(m["mountPath"], path) for m in _mounts(container)):
        return []  # the kubelet makes the folders above a mount
    elif not all(map(_MOUNTS_NOTHING.match, [*metadata["labels"], *metadata["annotations"]])):
        return []
    made = _copy(pod, container, literal([*scripts.pasted("check-path.sh"), place, path]), _SMALL)
    made["name"] = f"{container['name'][:51]}-model-files"
    if any(other["name"] == made["name"] for other in all_of(spec)):
        return []
    whole = {"name": mount["name"], "mountPath": _WHOLE_VOLUME, "readOnly": True} if mount else None
    return [Checker(made | {"volumeMounts": [whole] if whole else []}, Check(Subject.WEIGHTS))]


def _presence(pod: Json, container: Json) -> Checker:
    """It starts only if its image, Secrets, ConfigMaps and volumes can be had."""
    skips = None
    if container["name"].endswith("model-downloader"):
        skips = Subject.WEIGHTS
    elif container in pod["spec"]["containers"] and (
        len(pod["spec"]["containers"]) == 1 or _devices(container)
    ):
        skips = Subject.COMMAND
    return Checker(_copy(pod, container, ["true"], _SMALL), Check(Subject.IMAGE, skips=skips))


def _devices(container: Json) -> bool:
    resources = container.get("resources") or {}
    return bool(resources.get("claims")) or any("/" in n for n in resources.get("limits") or ())


def _needs(spec: Json, container: Json) -> Iterator[bytes]:
    """What must exist for the container to start."""
    sources = (variable.get("valueFrom") or {} for variable in container["env"])
    keys = [source for source in sources if source.keys() & {"secretKeyRef", "configMapKeyRef"}]
    volumes = [m["name"] for m in _mounts(container) if _kind(spec, m) != "emptyDir"]
    needs = (container.get("image"), *keys, *(container.get("envFrom") or ()), *volumes)
    return map(msgspec.json.encode, needs)


def _copy(pod: Json, container: Json, command: Sequence[str], memory: tuple[str, str]) -> Json:
    """The container with another command, and without its ports, probes, hooks and devices."""
    limits = {"memory": memory[1]}
    if ((container.get("resources") or {}).get("limits") or {}).get("cpu"):
        limits["cpu"] = "1"  # a quota may insist on one
    return {field: container[field] for field in _KEPT_FIELDS if container.get(field)} | {
        "command": list(command),
        "env": [*_variables(pod, container), {"name": VISIBLE_DEVICES, "value": "void"}],
        "volumeMounts": [m for m in _mounts(container) if _is_harmless(pod["spec"], m)],
        "resources": {"requests": {"cpu": _CPU_REQUEST, "memory": memory[0]}, "limits": limits},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _variables(pod: Json, container: Json) -> Iterator[Json]:
    """With the values that they would get from the labels and annotations of the model's pod."""
    for variable in container.get("env") or ():
        source = variable.get("valueFrom") or {}
        field = _METADATA_FIELD.fullmatch((source.get("fieldRef") or {}).get("fieldPath", ""))
        if field:
            # Admission may add one that is missing. A parser would refuse an empty value for it.
            if (value := pod["metadata"][field[1]].get(field[2])) is not None:
                yield {"name": variable["name"], "value": literal([value])[0]}
        elif size := source.get("resourceFieldRef"):
            # The container that it names may have no part in the trial.
            yield variable | {"valueFrom": {"resourceFieldRef": size | {"containerName": ""}}}
        elif variable["name"] != VISIBLE_DEVICES:
            yield variable


def _is_harmless(spec: Json, mount: Json) -> bool:
    """The kubelet makes a missing subPath as root, which could shut the downloader out of it."""
    is_part = mount.get("subPath") or mount.get("subPathExpr")
    return not is_part or _kind(spec, mount) in _FROM_THE_API


def _filled_by_others(spec: Json, container: Json) -> list[Json]:
    """Its mounts to which a program that is not ours may write. That one does not run here."""
    others = _besides(spec, container)
    if container in (steps := spec.get("initContainers") or []):
        others = steps[: steps.index(container)]
    written = {name for c in others if _program(c) not in _OUR_STEPS for name in _writes(c)}
    mounts = (mount for mount in _mounts(container) if mount["name"] in written)
    return [mount for mount in mounts if _kind(spec, mount) not in _FROM_THE_API]


def _besides(spec: Json, container: Json) -> list[Json]:
    return [other for other in all_of(spec) if other is not container]


def _mounts(container: Json) -> list[Json]:
    return container.get("volumeMounts") or []


def _writes(container: Json) -> list[str]:
    return [mount["name"] for mount in _mounts(container) if not mount.get("readOnly")]


def _mount_at(container: Json, path: str) -> Json | None:
    above = (mount for mount in _mounts(container) if _is_within(path, mount["mountPath"]))
    return max(above, key=lambda mount: len(mount["mountPath"]), default=None)


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _kind(spec: Json, mount: Json) -> str:
    """The source of the mount's volume. The API server makes one without any an emptyDir."""
    volume: Json = next((v for v in spec.get("volumes") or () if v["name"] == mount["name"]), {})
    return next((k for k, v in volume.items() if k != "name" and v is not None), "emptyDir")
