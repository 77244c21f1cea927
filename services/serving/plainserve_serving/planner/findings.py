"""What the planner's steps note on their way, besides changing the layout."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve_serving.spec.revisions import RoleTemplate


@dataclass(slots=True)
class Preconditions:
    """What a plan takes to be so. The API server must confirm it before the plan is acted on."""

    absent: list[Slot] = field(default_factory=list)
    """Their pods left the cache without a deletion. Perhaps they only lost our label."""
    failing: list[Pod] = field(default_factory=list)
    """The pods for whose state a recovery begins."""
    creatable: dict[str, tuple[str, RoleTemplate]] = field(default_factory=dict)
    """By role hash, the revision and template of pods that are to replace running ones."""
    within_budget: list[list[Pod]] = field(default_factory=list)
    """The pods of each group or role replica that an update takes."""

    def replace_from(self, revision: str, templates: Iterable[RoleTemplate]) -> None:
        self.creatable |= {template.hash: (revision, template) for template in templates}


@dataclass(slots=True)
class Findings:
    """One plan's preconditions, its recreations, and when it wants to look at a group again."""

    preconditions: Preconditions = field(default_factory=Preconditions)
    recreations: int = 0
    requeue_at: dict[int, datetime] = field(default_factory=dict)

    def requeue(self, group: int, at: datetime) -> None:
        self.requeue_at[group] = min(at, self.requeue_at.get(group, at))
