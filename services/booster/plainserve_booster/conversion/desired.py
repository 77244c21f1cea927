"""Everything that a valid ModelBooster is to have, from its spec and what it has already."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec

from plainserve.api.checks.violation import Violation
from plainserve.api.digest import digest
from plainserve.api.kinds import ModelBooster, ModelServing
from plainserve_booster.conversion import drift, kept
from plainserve_booster.conversion.children import (
    Children,
    Templates,
    children_of,
    pick_scheduler,
    scheduling_inputs,
    templates_of,
)
from plainserve_booster.conversion.model import Images, Model
from plainserve_booster.conversion.origin import trace
from plainserve_booster.conversion.validation import read_model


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

    def traced(self, violations: Iterable[Violation]) -> list[Violation]:
        """Violations of the ModelServing, at the fields of the ModelBooster that they come from."""
        spec = self.children.serving["spec"]
        return list(dict.fromkeys(trace(v, self.model, self.images, spec) for v in violations))

    def needs_new_helper(self, booster: ModelBooster, serving: ModelServing | None) -> bool:
        """Its kept templates name a helper image that is gone, and new ones would differ."""
        templates = self.templates.templates
        gone = kept.helper_is_gone(templates, serving)
        return gone and templates != templates_of(booster, self.model, self.images)


def desired_of(
    booster: ModelBooster,
    images: Images,
    running: Mapping[str, ModelServing],
    history: Sequence[kept.KeptTemplates],
    *,
    has_volcano: bool,
    restored: Sequence[Templates] = (),
) -> Desired:
    """Raises InvalidSpecError."""
    model = read_model(booster, booster.decode_spec(), images, running)
    chosen = kept.choose(booster, model, images, history, running.get(model.child_name), restored)
    picked_scheduler = pick_scheduler(
        booster, model, chosen.templates, running.values(), has_volcano=has_volcano
    )
    children = children_of(booster, model, images, picked_scheduler, chosen.templates)
    serving = drift.with_replica_record(children.serving, picked_scheduler)
    name = f"{booster.name}-templates-{digest(msgspec.to_builtins(chosen))}"
    scheduling = scheduling_inputs(booster, running.values())
    return Desired(model, images, replace(children, serving=serving), chosen, name, scheduling)
