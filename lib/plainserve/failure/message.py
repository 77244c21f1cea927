"""The format of the one line that describes a failure.

Kthena's CRDs keep only that line, so it can be parsed too. Only failure/status.py does so.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from plainserve.api.reasons import FAILURES
from plainserve.text import MAX_MESSAGE_BYTES, one_line, sentence

# Leaves room for the extent ("2 of 4 groups affected."), which serving adds.
_LIMIT = MAX_MESSAGE_BYTES - 48
_EXTENT = re.compile(r" ([0-9]+) of [0-9]+ groups affected\.$")
_HEAD = re.compile(r'([^\s:]+): (?:container "([^"]+)"(?: exited with code (-?[0-9]+))?)?')
_SECOND = re.compile(rf" Also ({'|'.join(sorted(FAILURES))}): ")
_LEAST_FOR_SECOND = 400


class Parsed(NamedTuple):
    """The fields that the start and the end of a message give."""

    text: str
    """The message without its extent, which is the count of groups."""
    pod: str
    container: str
    exit_code: int | None
    groups_affected: int


def summary_of(what: str, container: str = "", exit_code: int | None = None) -> str:
    parts = [
        f'container "{container}"' if container else "",
        f"exited with code {exit_code}" if exit_code is not None else "",
        what,
    ]
    return " ".join(filter(None, parts))


def compose(
    pod: str,
    what: str,
    *,
    container: str = "",
    exit_code: int | None = None,
    evidence: str = "",
    hint: str = "",
) -> str:
    head = f"{pod}: {summary_of(what, container, exit_code)}".rstrip()
    ending = f" {hint}" if hint else ""
    body = f"{head}: {evidence}" if evidence else head
    return sentence(one_line(body, _LIMIT - len(ending.encode()) - 1)) + ending


def with_extent(message: str, affected: int, groups: int) -> str:
    text = one_line(message, _LIMIT)
    return f"{text} {affected} of {groups} groups affected." if groups > 1 else text


def being_deleted(finalizers: Sequence[str], subject: str = "model") -> str:
    held = f", and is held by the finalizer {', '.join(finalizers)}" if finalizers else ""
    return one_line(f"The {subject} is being deleted{held}.")


def with_second(message: str, reason: str, second: str) -> str:
    """One message that names two problems. Where they do not fit, both are shortened."""
    room = max(MAX_MESSAGE_BYTES - len(message.encode()) - 2, _LEAST_FOR_SECOND)
    ending = " " + one_line(f"Also {reason}: {second}", room)
    return sentence(one_line(message, MAX_MESSAGE_BYTES - len(ending.encode()) - 1)) + ending


def split_second(message: str) -> tuple[str, tuple[str, str] | None]:
    """The first problem's message, and the second one's reason and message."""
    first, *second = _SECOND.split(message, maxsplit=1)
    return first, (second[0], second[1]) if second else None


def parse(message: str) -> Parsed | None:
    head, extent = _HEAD.match(message), _EXTENT.search(message)
    if head is None:
        return None
    return Parsed(
        text=message[: extent.start()] if extent else message,
        pod=head[1],
        container=head[2] or "",
        exit_code=int(head[3]) if head[3] else None,
        groups_affected=int(extent[1]) if extent else 1,
    )
