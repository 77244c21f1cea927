"""What a model keeps through its edits: its ModelServing, its Service's port and its names."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from plainserve.api import labels
from plainserve.api.kinds import ModelBooster, ModelServing
from plainserve.api.meta import Object, ObjectWithSpec
from plainserve.engines.config import reads_as_flag
from plainserve_booster.conversion.containers import engine_patch
from plainserve_booster.conversion.drift import SERVICE_PORT_NAMES
from plainserve_booster.conversion.model import MAX_FORMER_NAMES, Model
from plainserve_booster.conversion.routing import Listener
from plainserve_booster.revisions.stored_templates import (
    MALFORMED,
    StoredTemplates,
    serving_revision,
    unchecked_model,
)


def serving_name(history: Sequence[StoredTemplates], running: Mapping[str, ModelServing]) -> str:
    """The name that the model's ModelServing keeps whatever its backend is called. Or empty.

    A restore brings it back without its owner, and perhaps after the ModelBooster. Any other
    ModelServing without an owner may be a user's copy.
    """
    owned = (name for name, serving in running.items() if serving.controller)
    restored = (n for n, s in running.items() if s.metadata.annotations.get(labels.KEPT_NAME) == n)
    recorded = history[0].serving_name if history else ""
    return next(owned, "") or next(restored, "") or recorded


def service_port(
    booster: ModelBooster,
    serving: ModelServing | None,
    services: Iterable[ObjectWithSpec],
    history: Sequence[StoredTemplates],
) -> int:
    """The port that callers know, or 0 for a new model. An edit of the Service does not move it."""
    for url in (booster.status.url, serving and serving.metadata.annotations.get(labels.URL)):
        with contextlib.suppress(ValueError):
            if url and (known := urlsplit(url).port):
                return known
    specs = (service.decode_spec() for service in services if service.name == booster.name)
    ports = (port for spec in specs for port in spec.get("ports", ()))
    ours = (port["port"] for port in ports if port.get("name") in SERVICE_PORT_NAMES)
    return next(ours, history[0].service_port if history else 0)


def listeners(booster: Object, history: Sequence[StoredTemplates]) -> dict[str, Listener]:
    """By the revision of the ModelServing, in the order of `history`."""
    found: dict[str, Listener] = {}
    for stored in history:
        with contextlib.suppress(*MALFORMED):
            model = replace(unchecked_model(booster, stored.spec), former_names=stored.former_names)
            found.setdefault(serving_revision(stored), Listener.of(model, stored.templates))
    return found


def former_names(
    booster: Object, model: Model, history: Sequence[StoredTemplates], serving: ModelServing | None
) -> tuple[str, ...]:
    """The names that callers may still use, for an engine that can answer to several.

    A list in `config` is the user's last word, and so is the way to retire a name.
    """
    engine = model.engine
    if not engine.takes_several_names or any(
        isinstance(worker.config.values.get(worker.config.name_in_use(*engine.name_flags)), list)
        or "args" in engine_patch(model, worker)
        for worker in model.workers
    ):
        return ()
    known, served = listeners(booster, history), []
    if serving:
        latest = (role.latest_ready_revision for role in serving.status.components.values())
        served = [known[r] for r in (serving.status.current_revision, *latest) if r in known]
    names = [name for each in served or list(known.values())[:1] for name in each.model_names]
    if any(map(reads_as_flag, [model.served_name, *names])):
        return ()  # such a name can stand only alone
    return tuple(n for n in dict.fromkeys(names) if n != model.served_name)[:MAX_FORMER_NAMES]
