"""The built-in plugins, which edit each pod just before it is created."""

from collections.abc import Iterator, Sequence

from plainserve.api.meta import Json
from plainserve.api.names import Slot
from plainserve.api.schema.parts import array, core, mapping, record, string
from plainserve.validation import formats, structure
from plainserve.validation.containers import check_env
from plainserve.validation.pod_template import containers
from plainserve.validation.violation import Path, Violation

# Kthena's other plugin, lws-standard-labels, acts only under its LeaderWorkerSet adapter.
_POD_TWEAKS = "demo-pod-tweaks"
_POD_TWEAKS_CONFIG = record(
    "", runtimeClassName=string(), annotations=mapping("", string()), env=array("", core("EnvVar"))
)


def check_plugins(plugins: list[Json | None] | None, path: Path) -> Iterator[Violation]:
    for plugin, at in formats.items(plugins, path):
        if plugin.get("name") != _POD_TWEAKS or plugin.get("config") is None:
            continue
        here = (*at, "config")
        found = list(structure.check(plugin["config"], _POD_TWEAKS_CONFIG, here))
        config = structure.without(plugin["config"], found, here) or {}
        yield from found
        yield from structure.unknown_fields(config, _POD_TWEAKS_CONFIG, here)
        yield from formats.OBJECT_NAME.check(
            config.get("runtimeClassName") or None, (*here, "runtimeClassName")
        )
        yield from formats.check_annotations(config.get("annotations"), (*here, "annotations"))
        yield from check_env(config.get("env"), (*here, "env"))


def apply_plugins(plugins: Sequence[Json], slot: Slot, pod: Json) -> None:
    for plugin in plugins:
        if plugin["name"] == _POD_TWEAKS and _in_scope(plugin.get("scope", {}), slot):
            _tweak(plugin.get("config", {}), pod)


def _in_scope(scope: Json, slot: Slot) -> bool:
    target = "Worker" if slot.position else "Entry"
    return slot.role in (scope.get("roles") or [slot.role]) and scope.get("target", "") in (
        "",
        "All",
        target,
    )


def _tweak(config: Json, pod: Json) -> None:
    if config.get("runtimeClassName"):
        pod["spec"]["runtimeClassName"] = config["runtimeClassName"]
    pod["metadata"]["annotations"] |= config.get("annotations") or {}
    for container, _ in containers(pod, ()):
        container["env"] = [*container["env"], *(config.get("env") or ())]
