"""Decides which pod templates a model runs: those that it has, for as long as they are still right.

A new release generates other pods than the last, and always names a new helper image. So each set
of templates is stored with the spec and the flags that it was made from. It is still right if this
release would generate the same pods from those as from the present ones. That needs no hash that
must stay stable, and a new field counts without being listed here.
"""

import contextlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import msgspec

from plainserve.api import labels
from plainserve.api.kinds import ControllerRevision, ModelServing
from plainserve.api.meta import Json, Object
from plainserve.api.reasons import Reason
from plainserve.api.revisions import digest
from plainserve.api.schema import booster as schema
from plainserve.engines import ENGINES
from plainserve.engines.config import EngineConfig, as_switch, as_text
from plainserve.validation import formats
from plainserve.validation.structure import child_of, with_defaults
from plainserve_booster.conversion import naming, v1_pods
from plainserve_booster.conversion.children import TEMPLATE_FIELDS, Templates, templates_of, uid_in
from plainserve_booster.conversion.model import BACKEND, DISAGGREGATED, Images, Model, worker_of

MALFORMED = (LookupError, TypeError, ValueError, AttributeError)
"""What a stored spec may raise, since anyone who may edit a ControllerRevision may have made it."""


class StoredTemplates(msgspec.Struct, frozen=True, rename="camel"):
    """The data of a ControllerRevision. Later releases must keep reading it."""

    spec: Json
    downloader_image: str
    """Empty unless the operator named one."""
    runtime_image: str
    templates: Templates


def read_history(revisions: Iterable[ControllerRevision]) -> list[StoredTemplates]:
    """A revision whose data is not ours is passed over."""
    history = []
    for revision in revisions:
        with contextlib.suppress(msgspec.DecodeError):
            history.append(msgspec.json.decode(revision.data, type=StoredTemplates))
    return history


def unchecked_model(owner: Object, raw: Json, running: Collection[str] = ()) -> Model:
    """Of a spec that was valid once, whether or not this release would refuse it."""
    spec = with_defaults(raw, schema.SPEC)
    backend = spec["backend"]
    workers = [
        worker_of(worker, path, disaggregated=backend["type"] == DISAGGREGATED)
        for worker, path in formats.items(backend["workers"], (*BACKEND, "workers"))
    ]
    names = ENGINES[backend["type"]].long_names
    workers = [replace(w, config=EngineConfig(w.spec.get("config"), names)) for w in workers]
    workers.sort(key=lambda worker: worker.role == "decode")
    name = naming.serving_name(owner.name, backend, workers, running)
    return Model(owner.name, spec, workers, name)


def with_last_restart(
    spec: Json, history: Sequence[StoredTemplates], running: Mapping[str, ModelServing]
) -> Json:
    """Puts back the `restartedAt` that a spec has lost, as to `kubectl replace`."""
    backend = spec.get("backend")
    stored = [_restart(kept.spec) for kept in history]
    if not isinstance(backend, dict) or _restart(spec) or (stored and not any(stored)):
        return spec
    written = [serving.decode_spec().get("restartedAt", "") for serving in running.values()]
    # A value that no stored spec has is someone's edit of the ModelServing.
    last = next(iter([w for w in written if w in stored] or stored or written), "")
    return spec | {"backend": backend | {"restartedAt": last}} if last else spec


def in_use(
    model: Model, images: Images, history: Sequence[StoredTemplates], serving: ModelServing | None
) -> StoredTemplates | None:
    """The templates that the ModelServing was given for this spec, without generating any."""
    for kept in history:
        same_restart = _restart(kept.spec) == _restart(model.spec)
        if same_restart and (serving is None or _was_written_with(serving, kept.templates)):
            return kept
    if serving is None or history:
        return next(iter(history), None)
    # The first release stored none.
    templates = templates_in(serving.decode_spec()["template"]["roles"])
    return StoredTemplates(model.spec, images.chosen_downloader, images.runtime, templates)


def choose(
    owner: Object,
    model: Model,
    images: Images,
    history: Sequence[StoredTemplates],
    serving: ModelServing | None,
    restored: Sequence[Templates] = (),
) -> StoredTemplates:
    """`history` has the newest first. `serving` is the model's ModelServing, if it has one.

    `restored` has the templates of pods that a backup has brought back before their ModelServing.
    """
    uid = uid_in(restored[0].values()) if restored else _first_uid(owner, history, serving)
    owner = Object(msgspec.structs.replace(owner.metadata, uid=uid))
    history = [kept for kept in history if uid_in(kept.templates.values()) == owner.uid]
    fresh = templates_of(owner, model, images)

    def made_now(templates: Templates) -> StoredTemplates:
        return StoredTemplates(model.spec, images.chosen_downloader, images.runtime, templates)

    for kept in history:
        if _still_fits(kept, owner, model, images, fresh):
            return made_now(fresh) if helper_is_gone(kept.templates, serving) else kept
    may_be_first = model.backend["type"] in v1_pods.BACKEND_TYPES and not _restart(model.spec)
    if (serving or restored) and may_be_first:
        first = templates_of(owner, model, images, v1_pods.pod_template)
        if first in restored or (serving and _was_written_with(serving, first)):
            return made_now(first)
    return made_now(fresh)


def _first_uid(
    owner: Object, history: Sequence[StoredTemplates], serving: ModelServing | None
) -> str:
    """A restored ModelBooster has a new UID. Its pods keep the first, and so keep running."""
    known = [uid_in(kept.templates.values()) for kept in history]
    if serving is not None:
        running = uid_in(serving.decode_spec().get("template", {}).get("roles", ()))
        # With nothing to back it up, it is an edit of the ModelServing.
        if running in (*known, serving.metadata.labels.get(labels.MODEL_UID)):
            return running
    return next(iter(known), owner.uid)


def helper_is_gone(templates: Templates, serving: ModelServing | None) -> bool:
    """Nothing serves, and their helper image cannot be pulled. Then keeping them helps nobody."""
    status = serving.status.model_status if serving else None
    failure = status.last_failure_info if status and not status.available else None
    if failure is None or failure.reason != Reason.IMAGE_PULL_FAILED:
        return False
    return any(
        step["name"] == failure.container and runs_helper(step)
        for step in init_containers(templates)
    )


def runs_helper(step: Json) -> bool:
    return "".join(step.get("command") or ()).startswith("plainserve-")


def init_containers(templates: Templates) -> list[Json]:
    pods = (role[f]["spec"] for role in templates.values() for f in TEMPLATE_FIELDS if f in role)
    return [step for pod in pods for step in pod.get("initContainers", ())]


def _still_fits(
    kept: StoredTemplates, owner: Object, model: Model, images: Images, fresh: Templates
) -> bool:
    then = Images.from_flags(kept.downloader_image, kept.runtime_image, "", "")
    # The other flags replace no pod, so they count as having been the present ones.
    then = replace(
        images,
        downloader=then.downloader,
        insists_on_downloader=then.insists_on_downloader,
        runtime=then.runtime,
    )
    if (kept.spec, then) == (model.spec, images):
        return True
    if _restart(kept.spec) != _restart(model.spec):
        return False
    # An edit may change the kept pods and not this release's, which may have the setting already,
    # or lack the container. So what goes into the pods as it was written is compared too.
    runs_former_downloader = then.downloader != images.downloader and any(
        step["image"] == then.downloader for step in init_containers(kept.templates)
    )
    try:
        former = unchecked_model(owner, kept.spec)
        same_patches = _patches(former) == _patches(model) and not runs_former_downloader
        return same_patches and templates_of(owner, former, then) == fresh
    except MALFORMED:
        return False


def _restart(spec: Json) -> str:
    """A restart replaces the pods in any case, so it may as well bring them up to date."""
    return str(child_of(spec.get("backend"), "restartedAt") or "")


def _patches(model: Model) -> list[object]:
    variables = [model.backend.get(field) or [] for field in ("env", "envFrom")]
    # Naming the default is how a model of an earlier release gets the check.
    timeout = model.backend.get("hangTimeoutSeconds")
    return [
        *variables,
        timeout,
        *(worker.spec.get("podTemplate") or {} for worker in model.workers),
        *(_flags(worker.config) for worker in model.workers),
    ]


def _flags(config: EngineConfig) -> dict[str, str]:
    """However they are spelt, since a new spelling was never stored as a new revision."""
    return {name: as_text(as_switch(value)) for name, value in config.values.items()}


def templates_in(roles: Iterable[Json]) -> Templates:
    return {role["name"]: {f: role[f] for f in TEMPLATE_FIELDS if f in role} for role in roles}


def _was_written_with(serving: ModelServing, templates: Templates) -> bool:
    """It has these templates, or had them before someone edited it, as its label shows."""
    spec = serving.decode_spec()
    roles = spec.get("template", {}).get("roles", [])
    if templates_in(roles) == templates:
        return True
    try:
        counts = dict(json.loads(serving.metadata.annotations[labels.BOOSTER_REPLICAS]))
    except (KeyError, ValueError, TypeError):
        return False
    restored = [
        role | templates.get(role["name"], {}) | {"replicas": counts.get(role["name"])}
        for role in roles
    ]
    spec |= {"replicas": counts.get("groups"), "template": spec["template"] | {"roles": restored}}
    return digest(spec) == serving.metadata.labels.get(labels.CHILD_REVISION)
