"""Everything that a valid ModelBooster is to have, from its spec and what it has already."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import msgspec

from plainserve.api import labels, reasons
from plainserve.api.kinds import ControllerRevision, ModelBooster, ModelServing
from plainserve.api.meta import Json, Object
from plainserve.api.revisions import digest
from plainserve.api.status import FAILED
from plainserve.validation.violation import Violation
from plainserve_booster.conversion import drift
from plainserve_booster.conversion.children import (
    Children,
    Templates,
    children_of,
    pick_scheduler,
    scheduling_inputs,
)
from plainserve_booster.conversion.model import Images, Model
from plainserve_booster.conversion.origin import trace
from plainserve_booster.conversion.validation import read_model
from plainserve_booster.revisions import stored_templates
from plainserve_booster.revisions.former_helpers import helper_annotation
from plainserve_booster.revisions.stored_templates import StoredTemplates

# Tracing one violation searches the whole podTemplate.
_MAX_TRACED = 100
# All of an object's annotations may take 256 KiB.
_MOST_RECORDED_BYTES = 2**17


@dataclass(frozen=True, slots=True)
class Desired:
    """The children of one generation of a ModelBooster."""

    model: Model
    images: Images
    children: Children
    templates: stored_templates.StoredTemplates
    revision_name: str
    """Of the ControllerRevision that stores the templates."""
    scheduling: object
    """What `scheduling_inputs` gave."""
    accepted_spec: str
    """For that ControllerRevision: the spec as JSON, unless it is the one in its data."""

    def traced(self, violations: Iterable[Violation]) -> list[Violation]:
        """Violations of the ModelServing, at the fields of the ModelBooster that they come from."""
        spec, first = self.children.serving["spec"], islice(violations, _MAX_TRACED)
        return list(dict.fromkeys(trace(v, self.model, self.images, spec) for v in first))

    @property
    def replaces_helper(self) -> bool:
        return labels.HELPER_IMAGE in self.children.serving["metadata"]["annotations"]


@dataclass(frozen=True, slots=True)
class Existing:
    """What a ModelBooster has already, and what its cluster offers."""

    running: Mapping[str, ModelServing]
    revisions: Sequence[ControllerRevision]
    """The newest first."""
    has_volcano: bool
    routes: Sequence[Object] = ()
    restored: Sequence[Templates] = ()


def desired_of(booster: ModelBooster, images: Images, existing: Existing) -> Desired:
    """Raises InvalidSpecError."""
    running, history = existing.running, stored_templates.read_history(existing.revisions)
    spec = stored_templates.with_last_restart(booster.decode_spec(), history, running)
    model = read_model(booster, spec, images, running)
    serving = running.get(model.child_name)
    chosen = stored_templates.choose(booster, model, images, history, serving, existing.restored)
    return desired_from(booster, model, images, chosen, history, existing)


def desired_from(
    booster: ModelBooster,
    model: Model,
    images: Images,
    chosen: stored_templates.StoredTemplates,
    history: Sequence[stored_templates.StoredTemplates],
    existing: Existing,
) -> Desired:
    running = existing.running.values()
    picked_scheduler = pick_scheduler(
        booster, model, chosen.templates, running, has_volcano=existing.has_volcano
    )
    children = children_of(booster, model, images, picked_scheduler, chosen.templates)
    serving = drift.with_replica_record(children.serving, picked_scheduler)
    serving["metadata"]["annotations"] |= helper_annotation([chosen, *history], images)
    text = b"" if model.spec == chosen.spec else msgspec.json.encode(model.spec, order="sorted")
    return Desired(
        model,
        images,
        replace(children, serving=serving),
        chosen,
        revision_name=f"{booster.name}-templates-{digest(msgspec.to_builtins(chosen))}",
        scheduling=scheduling_inputs(booster, running),
        accepted_spec=text.decode() if len(text) <= _MOST_RECORDED_BYTES else "",
    )


# MERGED: Finds the last valid spec of an invalid ModelBooster, by which its children are still repaired.
# MERGED: It is not validated again, as a later release may refuse what runs. Where what is stored does not
# MERGED: show which spec the children were written from, there is none: a guess would change a running model.


def last_valid_of(booster: ModelBooster, images: Images, existing: Existing) -> Desired | None:
    running, revisions = existing.running, existing.revisions
    history = stored_templates.read_history(revisions)

    def desired(spec: Json, templates: StoredTemplates) -> Desired:
        model = stored_templates.unchecked_model(booster, spec, running)
        return desired_from(booster, model, images, templates, history, existing)

    if _was_accepted(booster):
        with contextlib.suppress(*stored_templates.MALFORMED):
            spec = stored_templates.with_last_restart(booster.decode_spec(), history, running)
            model = stored_templates.unchecked_model(booster, spec, running)
            if templates := stored_templates.in_use(
                model, images, history, running.get(model.child_name)
            ):
                return desired(spec, templates)
    for spec, templates in _recorded(revisions):
        with contextlib.suppress(*stored_templates.MALFORMED):
            candidate = desired(spec, templates)
            if _has_written(candidate, running, existing.routes):
                return candidate
    return None


def _was_accepted(booster: ModelBooster) -> bool:
    """By the stored status, an earlier release took this very generation."""
    failed = booster.status.condition(FAILED)
    return (
        failed is not None
        and failed.reason == reasons.SPEC_ACCEPTED
        and failed.observed_generation == booster.metadata.generation
    )


def _recorded(revisions: Sequence[ControllerRevision]) -> Iterator[tuple[Json, StoredTemplates]]:
    for revision in revisions:
        text = revision.metadata.annotations.get(labels.ACCEPTED_SPEC)
        for templates in stored_templates.read_history([revision]):
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                yield (msgspec.json.decode(text, type=Json) if text else templates.spec), templates


def _has_written(
    desired: Desired, running: Mapping[str, ModelServing], routes: Sequence[Object]
) -> bool:
    """By the hashes in their labels, the children that hold the spec's settings come from it."""
    serving, children = running.get(desired.model.child_name), desired.children
    if running and serving is None:
        return False
    pairs = [(route, children.route) for route in routes if route.name == desired.model.name]
    pairs += [(serving, children.serving)] if serving else []
    return all(
        child.metadata.labels.get(labels.CHILD_REVISION)
        in (None, wanted["metadata"]["labels"][labels.CHILD_REVISION])
        for child, wanted in pairs
    )
