"""Keeps a model's former public names answering through Kthena's router.

A ModelRoute's `modelName` cannot change. So before the model's route is made anew for a new name,
it is copied. The copy is repaired like the route itself, but one that is deleted stays deleted.
"""

from collections.abc import Iterable, Sequence

from plainserve.api import labels
from plainserve.api.meta import Json, Object, ObjectWithSpec
from plainserve.api.revisions import digest
from plainserve_booster.conversion.model import MAX_FORMER_NAMES


def with_former(route: Json, stored: Sequence[ObjectWithSpec]) -> list[Json]:
    """The routes that the model is to have, in the order in which to write them: its own last.

    Each has what users have added to the one that it stands in for, such as `parentRefs`.
    """
    metadata, spec = route["metadata"], route["spec"]
    own = next((r for r in stored if r.name == metadata["name"]), None)
    copies = sorted(filter(_is_copy, stored), key=lambda r: r.metadata.creation_timestamp)
    specs = [r.decode_spec() for r in [*copies, *filter(None, [own])]]
    by_name = {each["modelName"]: each for each in specs if each.get("modelName")}
    by_name.pop(spec["modelName"], None)

    def copy(name: str) -> Json:
        own_labels = metadata["labels"] | {labels.FORMER_NAME: "true"}
        head = metadata | {"name": f"{metadata['name']}.{digest(name)}", "labels": own_labels}
        return route | {"metadata": head, "spec": by_name[name] | spec | {"modelName": name}}

    inherited = specs[-1] if specs and own is None else {}
    return [*map(copy, list(by_name)[-MAX_FORMER_NAMES:]), route | {"spec": inherited | spec}]


def in_the_way(route: Json, routes: Iterable[ObjectWithSpec]) -> list[ObjectWithSpec]:
    """The copies that other models keep of this route's name. The router prefers the oldest."""
    metadata = route["metadata"]
    return [
        other
        for other in routes
        if _is_copy(other)
        and other.namespace == metadata["namespace"]
        and other.metadata.labels.get(labels.MODEL_NAME) != metadata["name"]
        and other.decode_spec().get("modelName") == route["spec"]["modelName"]
    ]


def _is_copy(route: Object) -> bool:
    return labels.FORMER_NAME in route.metadata.labels and not route.terminating
