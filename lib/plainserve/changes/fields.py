"""Finds the fields in which two JSON values differ.

A list's items are matched by name where they have one, and a command line's by flag, so that one
more item does not show as a change of all that follow it.
"""

import re
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from plainserve.api.meta import Json
from plainserve.engines.config import as_text
from plainserve.validation.violation import Path

_COMMAND_LINES = ("command", "args")
_FLAG = re.compile(r"(--[a-z][a-z0-9_-]*(?:\.[\w.-]+)?|-[A-Za-z]{1,4})(?:=(.*))?", re.DOTALL)
_SWITCH = "(set)"
_WHOLE = "(present)"
# An item with more fields than this, such as a container, comes or goes as one change.
_MOST_FIELDS = 4


class Variable(str):
    """The value of a name and value pair, such as a variable or a header."""


class Difference(NamedTuple):
    """Its values are as the user wrote them, secrets included. None stands for an absent one."""

    path: Path
    before: object
    after: object
    commands: tuple[str, str] = ("", "")
    """For a part of a command line, the whole of both."""


def differences(before: Any, after: Any, path: Path = ()) -> Iterator[Difference]:
    if before == after:
        return
    present = [value for value in (before, after) if value is not None]
    if all(isinstance(value, dict) for value in present):
        old, new = before or {}, after or {}
        for name in old | new:
            found = differences(old.get(name), new.get(name), (*path, name))
            if name in _COMMAND_LINES:
                commands = _command_line(old), _command_line(new)
                found = (difference._replace(commands=commands) for difference in found)
            yield from found
    elif all(isinstance(value, list) for value in present):
        yield from _of_lists(before or [], after or [], path)
    elif any(value and isinstance(value, dict) for value in present):
        # An object is shown field by field, since the names tell which of them are secrets.
        yield from differences(before, None, path)
        yield from differences(None, after, path)
    elif None in (before, after) or as_text(before) != as_text(after):
        yield Difference(path, before, after)


def _command_line(container: Json) -> str:
    parts = (container.get(field) for field in _COMMAND_LINES)
    return " ".join(as_text(word) for part in parts if isinstance(part, list) for word in part)


def _of_lists(before: list[Any], after: list[Any], path: Path) -> Iterator[Difference]:
    items = before + after
    if before == after:
        return
    if path[-1] in _COMMAND_LINES and all(isinstance(item, str) for item in items):
        yield from _of_commands(before, after, path)
    elif not all(isinstance(item, dict) for item in items):
        yield Difference(path, before or None, after or None)
    elif _has_names(before) and _has_names(after):
        yield from _of_named(before, after, path)
    else:
        for index, (old, new) in enumerate(zip_longest(before, after)):
            yield from differences(_pair(old), _pair(new), (*path, index))


def _has_names(items: list[Json]) -> bool:
    names = [item.get("name") for item in items]
    return all(isinstance(name, str) for name in names) and len(set(names)) == len(names)


def _pair(item: Json | None) -> Json | None:
    """An item of a list in which a name comes twice. Its value stays under its name."""
    if item and isinstance(item.get("name"), str) and isinstance(item.get("value"), str):
        rest = {field: value for field, value in item.items() if field not in ("name", "value")}
        return rest | {item["name"]: Variable(item["value"])}
    return item


def _of_named(before: list[Json], after: list[Json], path: Path) -> Iterator[Difference]:
    old, new = ({item["name"]: item for item in items} for items in (before, after))
    if old == new:
        yield Difference(path, list(old), list(new))  # only their order
    for name in old | new:
        yield from _of_item(old.get(name), new.get(name), (*path, name))


def _of_item(before: Json | None, after: Json | None, path: Path) -> Iterator[Difference]:
    (old_value, old), (new_value, new) = _split(before), _split(after)
    yield from differences(old_value, new_value, path)
    if before and after:
        yield from differences(old, new, path)
        return
    found = list(islice(differences(old, new, path), _MOST_FIELDS + 1))
    if len(found) > _MOST_FIELDS or not (found or old_value is not None or new_value is not None):
        yield Difference(path, before and _WHOLE, after and _WHOLE)
    else:
        yield from found


def _split(item: Json | None) -> tuple[Variable | None, Json]:
    """A named item's value, if it has one, and its other fields."""
    rest = {field: value for field, value in (item or {}).items() if field != "name"}
    value = rest.pop("value", None)
    return None if value is None else Variable(as_text(value)), rest


def _of_commands(before: list[str], after: list[str], path: Path) -> Iterator[Difference]:
    old, new = _by_flag(before), _by_flag(after)
    if old == new:
        yield Difference(path, " ".join(before), " ".join(after))  # only their order or spelling
    for flag in old | new:
        if old.get(flag) != new.get(flag):
            yield Difference((*path, flag) if flag else path, old.get(flag), new.get(flag))


def _by_flag(arguments: list[str]) -> dict[str, str]:
    """What follows each flag. The arguments before the first are under the empty name."""
    values: dict[str, list[str]] = {}
    flag = ""
    for argument in arguments:
        if found := _FLAG.fullmatch(argument):
            flag = found[1]
            values.setdefault(flag, []).extend([] if found[2] is None else [found[2]])
        else:
            values.setdefault(flag, []).append(argument)
    return {flag: " ".join(words) if words else _SWITCH for flag, words in values.items()}
