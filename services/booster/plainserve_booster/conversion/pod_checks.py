"""The rules for a worker's podTemplate: first alone, then merged over the generated pods."""

import itertools
from collections.abc import Iterator

import msgspec

from plainserve.api.meta import Json, Object
from plainserve.engines.checks import check_devices
from plainserve.engines.engine import Worker
from plainserve.validation import pod_template, structure
from plainserve.validation.violation import Path, Violation
from plainserve_booster.conversion.children import TEMPLATE_FIELDS, children_of
from plainserve_booster.conversion.containers import engine_name
from plainserve_booster.conversion.model import BACKEND, Images, Model
from plainserve_booster.conversion.origin import trace
from plainserve_booster.conversion.overlay import MERGE_KEYS
from plainserve_booster.conversion.unheeded import check_labels

# Tracing one violation searches the whole podTemplate.
_MAX_TRACED_PER_POD = 200
# The API server sends etcd nothing larger. Keeping such templates would only fill our memory.
_MOST_BYTES = 2 * 2**20


def check_patch(worker: Worker) -> Iterator[Violation]:
    written, path = worker.spec.get("podTemplate") or {}, (*worker.path, "podTemplate")
    misshapen = pod_template.check_shape(written, path, partial=True)
    patch = structure.without(written, misshapen, path)
    yield from misshapen
    yield from pod_template.check_values(patch, path)
    yield from pod_template.check_images(patch, path)
    reported = {violation.path for violation in misshapen}
    for holder, at in [(patch.get("spec"), (*path, "spec")), *pod_template.containers(patch, path)]:
        yield from (v for v in _check_merge_keys(holder or {}, at) if v.path not in reported)


def _check_merge_keys(holder: Json, path: Path) -> Iterator[Violation]:
    for field, key in MERGE_KEYS.items():
        items = holder.get(field)
        for index, item in enumerate(items if isinstance(items, list) else ()):
            if isinstance(item, dict) and item.get(key) is None:
                yield Violation((*path, field, index, key), "is required")


def patches_resources(worker: Worker) -> bool:
    """Then only the merged pod shows how many devices the engine has."""
    spec = structure.child_of(worker.spec.get("podTemplate"), "spec")
    containers = structure.child_of(spec, "containers")
    return isinstance(containers, list) and any(
        isinstance(container, dict) and "resources" in container for container in containers
    )


def check_merged(owner: Object, model: Model, images: Images) -> Iterator[Violation]:
    """What only shows in the whole pod, such as a mount without its volume."""
    spec = children_of(owner, model, images, "default-scheduler").serving["spec"]
    if (size := len(msgspec.json.encode(spec))) > _MOST_BYTES:
        problem = f"makes pod templates of {size / 2**20:.1f} MiB, and Kubernetes stores at most 2"
        yield Violation(BACKEND, f"{problem}; move long values into a ConfigMap or a file")
        return
    for index, role in enumerate(spec["template"]["roles"]):
        for field in TEMPLATE_FIELDS:
            if field in role:
                found = _check_pod(role[field], ("spec", "template", "roles", index, field))
                for violation in itertools.islice(found, _MAX_TRACED_PER_POD):
                    yield trace(violation, model, images, spec)
        yield from check_labels(model.workers[index], role["entryTemplate"])
        limits = _engine_limits(role["entryTemplate"], engine_name(model, entry=True))
        yield from check_devices(model.engine, model.workers[index], limits)


def _check_pod(template: Json, path: Path) -> Iterator[Violation]:
    if misshapen := pod_template.check_shape(template, path):
        yield from misshapen
    else:
        yield from pod_template.check_values(template, path)
        yield from pod_template.check_whole(template, path)


def _engine_limits(template: Json, engine: str) -> Json:
    containers = template["spec"].get("containers", ())
    resources = next((c.get("resources") for c in containers if c["name"] == engine), None)
    return (resources or {}).get("limits") or {}
