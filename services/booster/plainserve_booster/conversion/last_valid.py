"""Finds the last valid spec of an invalid ModelBooster, by which its children are still repaired.

It is not validated again, as a later release may refuse what runs. Where what is stored does not
show which spec the children were written from, there is none: a guess would change a running model.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from plainserve.api import labels, reasons
from plainserve.api.kinds import ControllerRevision, ModelBooster, ModelServing
from plainserve.api.meta import Json, Object
from plainserve.api.status import FAILED
from plainserve_booster.conversion import kept
from plainserve_booster.conversion.desired import Desired, Existing, desired_from
from plainserve_booster.conversion.kept import KeptTemplates
from plainserve_booster.conversion.model import Images


def last_valid_of(booster: ModelBooster, images: Images, existing: Existing) -> Desired | None:
    running, revisions = existing.running, existing.revisions
    history = kept.read_history(revisions)

    def desired(spec: Json, templates: KeptTemplates) -> Desired:
        model = kept.unchecked_model(booster, spec, running)
        return desired_from(booster, model, images, templates, history, existing)

    if _was_accepted(booster):
        with contextlib.suppress(*kept.MALFORMED):
            spec = kept.with_last_restart(booster.decode_spec(), history, running)
            model = kept.unchecked_model(booster, spec, running)
            if templates := kept.in_use(model, images, history, running.get(model.child_name)):
                return desired(spec, templates)
    for spec, templates in _recorded(revisions):
        with contextlib.suppress(*kept.MALFORMED):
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


def _recorded(revisions: Sequence[ControllerRevision]) -> Iterator[tuple[Json, KeptTemplates]]:
    for revision in revisions:
        text = revision.metadata.annotations.get(labels.ACCEPTED_SPEC)
        for templates in kept.read_history([revision]):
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
