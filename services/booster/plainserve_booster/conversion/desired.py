"""Everything that a valid ModelBooster is to have, from its spec and what it has already."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import msgspec

from plainserve.api import labels
from plainserve.api.kinds import ControllerRevision, ModelBooster, ModelServing
from plainserve.api.meta import Object
from plainserve.api.revisions import digest
from plainserve.validation.violation import Violation
from plainserve_booster.conversion import drift, kept
from plainserve_booster.conversion.children import (
    Children,
    Templates,
    children_of,
    pick_scheduler,
    scheduling_inputs,
)
from plainserve_booster.conversion.former_helpers import helper_annotation
from plainserve_booster.conversion.model import Images, Model
from plainserve_booster.conversion.origin import trace
from plainserve_booster.conversion.validation import read_model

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
    templates: kept.KeptTemplates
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
    running, history = existing.running, kept.read_history(existing.revisions)
    spec = kept.with_last_restart(booster.decode_spec(), history, running)
    model = read_model(booster, spec, images, running)
    serving = running.get(model.child_name)
    chosen = kept.choose(booster, model, images, history, serving, existing.restored)
    return desired_from(booster, model, images, chosen, history, existing)


def desired_from(
    booster: ModelBooster,
    model: Model,
    images: Images,
    chosen: kept.KeptTemplates,
    history: Sequence[kept.KeptTemplates],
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
