"""The pod templates that a ModelBooster stores, and whether a spec may keep them.

A new release generates other pods than the last, and always names a new helper image. So each set
of templates is stored with the spec and the flags that it was made from. It is still right if this
release would generate the same pods from those as from the present ones. That needs no hash that
must stay stable, and a new field counts without being listed here.
"""

import contextlib
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import msgspec

from plainserve.api import labels
from plainserve.api.kinds import ControllerRevision, ModelServing
from plainserve.api.meta import Json, Object
from plainserve.api.revisions import digest, restart_in, with_restarted_at
from plainserve.crds import BOOSTER_SPEC
from plainserve.engines.config import EngineConfig, as_switch, as_text
from plainserve.validation.structure import child_of, with_defaults
from plainserve_booster.conversion.children import TEMPLATE_FIELDS, Templates, templates_of
from plainserve_booster.conversion.model import Images, Model, serving_name, workers_of

MALFORMED = (LookupError, TypeError, ValueError, AttributeError)
"""What a stored spec may raise, since anyone who may edit a ControllerRevision may have made it."""


class StoredTemplates(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """The data of a ControllerRevision. Later releases must keep reading it."""

    spec: Json
    downloader_image: str
    """Empty unless the operator named one."""
    runtime_image: str
    templates: Templates
    may_lack_edit: bool = False
    """The templates were adopted from running pods, which may come from an earlier spec."""
    former_names: tuple[str, ...] = ()
    """The model's earlier names in requests, to which these pods answer too."""
    serving_name: str = ""
    """The name of the ModelServing, if that is not the one which the spec would give."""
    service_port: int = 0
    """The Service's own port, if that is not the engine's."""


def read_history(revisions: Iterable[ControllerRevision]) -> list[StoredTemplates]:
    """Skips a revision whose data is not ours."""
    history = []
    for revision in revisions:
        with contextlib.suppress(msgspec.DecodeError):
            history.append(msgspec.json.decode(revision.data, type=StoredTemplates))
    return history


def unchecked_model(
    owner: Object, raw: Json, running: Collection[str] = (), kept_name: str = ""
) -> Model:
    """Reads a spec that was valid once, whether or not this release would refuse it."""
    spec = with_defaults(raw, BOOSTER_SPEC)
    backend = spec["backend"]
    workers = workers_of(backend)
    name = kept_name or serving_name(owner.name, backend, workers, running)
    return Model(owner.name, spec, workers, name)


def still_fits(
    stored: StoredTemplates,
    owner: Object,
    model: Model,
    images: Images,
    generate: Callable[[], Templates],
) -> bool:
    """Whether nothing that goes into the pods has changed since the templates were stored.

    `generate` gives the present spec's templates. That is slow, so the cheap checks come first.
    """
    flags = Images.from_flags(stored.downloader_image, stored.runtime_image, "", "")
    # The other flags replace no pod, so they count as having been the present ones.
    former_images = replace(
        images,
        downloader=flags.downloader,
        insists_on_downloader=flags.insists_on_downloader,
        runtime=flags.runtime,
    )
    if (stored.spec, former_images) == (model.spec, images):
        return True
    # A restart replaces the pods in any case, so it may as well bring them up to date.
    if restarted_at(stored.spec) != restarted_at(model.spec):
        return False
    if former_images.downloader != images.downloader and any(
        step["image"] == former_images.downloader for step in init_containers(stored.templates)
    ):
        return False
    try:
        former = unchecked_model(owner, stored.spec)
        if _copied_settings(former) != _copied_settings(model):
            return False
        former_templates = templates_of(owner, former, former_images)
    except MALFORMED:
        return False
    return former_templates == generate()


def _copied_settings(model: Model) -> list[object]:
    """The settings that go into the pods as they were written.

    An edit of one may change the stored pods and not this release's, which may have the setting
    already, or lack the container.
    """
    variables = [model.backend.get(field) or [] for field in ("env", "envFrom")]
    # Naming the default is how a model of an earlier release gets the hang check.
    timeout = model.backend.get("hangTimeoutSeconds")
    return [
        *variables,
        timeout,
        *(worker.spec.get("podTemplate") or {} for worker in model.workers),
        *(_flags(worker.config) for worker in model.workers),
    ]


def _flags(config: EngineConfig) -> dict[str, str]:
    """The flags in one spelling, since another spelling is never stored as a new revision."""
    return {name: as_text(as_switch(value)) for name, value in config.values.items()}


def restarted_at(spec: Json) -> str:
    return restart_in(child_of(spec.get("backend"), "restartedAt"))


def last_restart_of(serving: ModelServing) -> str:
    return restart_in(serving.decode_spec().get("restartedAt"))


def with_last_restart(
    spec: Json, history: Sequence[StoredTemplates], running: Mapping[str, ModelServing]
) -> Json:
    """Puts back the `restartedAt` that a spec has lost, as to `kubectl replace`."""
    backend = spec.get("backend")
    if not isinstance(backend, dict) or backend.get("restartedAt"):
        return spec
    stored = [restarted_at(each.spec) for each in history]
    written = [(s.decode_spec().get("restartedAt", ""), s) for s in running.values()]
    if not any(stored) and not any(value for value, _ in written):
        return spec
    # Any other value is someone's edit of the ModelServing.
    ours = [value for value, s in written if was_written_with(s, templates_in(roles_of(s)))]
    last = next(iter(ours or stored or [value for value, _ in written]))
    return spec | {"backend": backend | {"restartedAt": last}} if last else spec


def serving_revision(stored: StoredTemplates) -> str:
    """The name of the ModelServing's revision that these templates give. May raise MALFORMED."""
    roles = [
        {"name": worker.role, "workerReplicas": worker.pods - 1, **stored.templates[worker.role]}
        for worker in workers_of(stored.spec["backend"])
    ]
    return digest(with_restarted_at(roles, restarted_at(stored.spec)))


def roles_of(serving: ModelServing) -> list[Json]:
    roles: list[Json] = serving.decode_spec().get("template", {}).get("roles", [])
    return roles


def templates_in(roles: Iterable[Json]) -> Templates:
    return {role["name"]: {f: role[f] for f in TEMPLATE_FIELDS if f in role} for role in roles}


def init_containers(templates: Templates) -> list[Json]:
    pods = (role[f]["spec"] for role in templates.values() for f in TEMPLATE_FIELDS if f in role)
    return [step for pod in pods for step in pod.get("initContainers", ())]


def was_written_with(serving: ModelServing, templates: Templates) -> bool:
    """By the hash in its label, the booster wrote it with these templates, whatever it has now."""
    try:
        counts = dict(json.loads(serving.metadata.annotations[labels.BOOSTER_REPLICAS]))
    except (KeyError, ValueError, TypeError):
        return False
    roles = [
        role | templates.get(role["name"], {}) | {"replicas": counts.get(role["name"])}
        for role in roles_of(serving)
    ]
    spec = serving.decode_spec()
    spec |= {"replicas": counts.get("groups"), "template": spec["template"] | {"roles": roles}}
    return digest(spec) == serving.metadata.labels.get(labels.CHILD_REVISION)
