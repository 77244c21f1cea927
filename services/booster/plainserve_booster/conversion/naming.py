"""The names that the booster makes up. One that would not fit is cut, and ends in a hash."""

import hashlib
from collections.abc import Collection, Sequence

from plainserve.api import names
from plainserve.api.meta import Json
from plainserve.engines.engine import Worker
from plainserve.validation import rollout

# Leaves the pods' names room for any counts, so that a model with a cut name can always scale.
_CUT_SERVING_LENGTH = 40
_HASH_LENGTH = 8


def _cut(name: str, length: int) -> str:
    digits = hashlib.sha256(name.encode()).hexdigest()[:_HASH_LENGTH]
    return f"{name[: length - _HASH_LENGTH - 1].rstrip('-')}-{digits}"


def fitted(stem: str, suffix: str = "") -> str:
    """A name for a container, a volume or a label. The suffix stays whole."""
    room = names.MAX_LABEL_LENGTH - len(suffix)
    return (stem if len(stem) <= room else _cut(stem, room)) + suffix


def longest_serving_name(backend: Json, workers: Sequence[Worker]) -> int:
    groups = backend["replicas"]
    groups += rollout.surge_of(backend.get("rolloutStrategy"), groups)
    return min(names.longest_serving_name(groups, w.role, w.replicas, w.pods - 1) for w in workers)


def serving_name(
    booster: str, backend: Json, workers: Sequence[Worker], running: Collection[str]
) -> str:
    """A ModelServing that is `running` keeps its name, since a new one would replace its pods."""
    whole = f"{booster}-{backend['name']}"
    cut = _cut(whole, _CUT_SERVING_LENGTH)
    fits = len(whole) <= longest_serving_name(backend, workers)
    return whole if whole in running or (fits and cut not in running) else cut
