"""Revisions of a ModelServing's roles, and the ControllerRevisions that store them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from plainserve.api.decoding import shared
from plainserve.api.kinds import ControllerRevision
from plainserve.api.meta import Json
from plainserve.api.revisions import HASHED_FIELDS, digest


@dataclass(frozen=True, slots=True)
class RoleTemplate:
    """The pod templates of one role, and their hash."""

    name: str
    hash: str
    entry: Json
    worker: Json | None
    size: int
    """Pods in one role replica."""

    def at(self, position: int) -> Json:
        """The template of the pod at that position."""
        return (self.worker if position else self.entry) or {}


@dataclass(frozen=True, slots=True)
class Revision:
    """One version of all roles' templates. Its name is their hash."""

    name: str
    roles: Mapping[str, RoleTemplate]
    data: Sequence[Json]


def claims_of(template: Json) -> set[str]:
    volumes = (template.get("spec") or {}).get("volumes") or ()
    return {claim["claimName"] for v in volumes if (claim := v.get("persistentVolumeClaim"))}


def revision_of(roles: Sequence[Json]) -> Revision:
    data = [{name: shared(role[name]) for name in HASHED_FIELDS if name in role} for role in roles]
    templates = {
        role["name"]: RoleTemplate(
            role["name"],
            digest(role),
            role["entryTemplate"],
            role.get("workerTemplate"),
            1 + role["workerReplicas"],
        )
        for role in data
    }
    return Revision(digest(data), templates, data)


def read_revision(stored: ControllerRevision) -> Revision | None:
    """None if the object does not hold what its name says, and so is not one of ours."""
    try:
        revision = revision_of(msgspec.json.decode(stored.data)["data"])
    except (KeyError, TypeError):
        return None
    return revision if stored.name.endswith(f"-{revision.name}") else None
