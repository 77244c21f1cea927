"""Lets equal values be one object, as most of what a pod or a failure holds is its siblings' too.

This only saves memory: a shared value equals the one that it stands for.
"""

import functools
from collections.abc import Hashable
from typing import Any

import msgspec

# The cache outlives the objects, so it takes no text much longer than the scripts in our pods.
_LONGEST_TEXT = 4096


def shared(value: Any) -> Any:
    """A dict or a list can be changed, so each caller gets its own, with the contents shared."""
    if isinstance(value, str):
        return value if len(value) > _LONGEST_TEXT else _first_seen(value)
    if isinstance(value, dict):
        return {shared(key): shared(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(shared, value))
    return _first_seen(value) if isinstance(value, tuple | frozenset) else value


def share_fields(record: msgspec.Struct, *fields: str) -> None:
    for field in fields:
        msgspec.structs.force_setattr(record, field, shared(getattr(record, field)))


@functools.lru_cache(maxsize=8192, typed=True)
def _first_seen(value: Hashable) -> Hashable:
    """Not sys.intern, which takes only strings, and whose strings Python 3.12 never frees."""
    return value
