"""What is wrong with a spec, and where."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from plainserve.text import MAX_MESSAGE_BYTES, one_line

Path: TypeAlias = tuple[str | int, ...]

_PLAIN_KEY = re.compile(r"[A-Za-z_][-A-Za-z0-9_]*")
_STEP = re.compile(r"\[([0-9]{1,9})\]|\[([^\]]*)\]|([^.\[]+)")
_NEXT_VIOLATION = re.compile(r"; (?=(?:spec|metadata)\b\S*(?:: |;|$))")
_MORE = re.compile(r"; and ([0-9]+) more$")


class Violation(NamedTuple):
    """One error in a spec: the path of a field, and what is wrong with it."""

    path: Path
    problem: str
    """What is wrong and what is allowed."""

    def __str__(self) -> str:
        return (
            f"{format_path(self.path)}: {self.problem}" if self.problem else format_path(self.path)
        )


class InvalidSpecError(Exception):
    """A spec cannot run. It carries every violation, and its text sums them up."""

    def __init__(self, violations: Iterable[Violation]) -> None:
        self.violations = list(dict.fromkeys(violations))
        super().__init__(describe_violations(self.violations))


def quoted(value: object) -> str:
    """A user's value, short and harmless, for use in a problem."""
    return one_line(json.dumps(value, ensure_ascii=False), 80)


def format_path(path: Path) -> str:
    text = ""
    for step in path:
        plain = isinstance(step, str) and _PLAIN_KEY.fullmatch(step)
        text += f".{one_line(str(step), 100)}" if plain else f"[{one_line(str(step), 100)}]"
    return text.removeprefix(".")


def parse_path(text: str) -> Path:
    return tuple(int(index) if index else key or name for index, key, name in _STEP.findall(text))


def describe_violations(violations: Sequence[Violation], unlisted: int = 0) -> str:
    """One line. Where not all fit, the later ones give only their path, or are counted."""
    explained = [one_line(str(violation), 400) for violation in violations[:100]]
    paths = [format_path(violation.path) for violation in violations[:100]]
    listed = full = len(paths)
    while True:
        more = len(violations) - listed + unlisted
        parts = explained[:full] + paths[full:listed] + ([f"and {more} more"] if more else [])
        line = "; ".join(parts)
        if len(line.encode()) <= MAX_MESSAGE_BYTES:
            return line
        full, listed = (full - 1, listed) if full > 1 else (full, listed - 1)


def parse_summary(line: str) -> tuple[list[Violation], int]:
    """The violations in a summary, and how many more it only counted. For failure/stored.py."""
    more = _MORE.search(line)
    parts = _NEXT_VIOLATION.split(line[: more.start()] if more else line)
    pairs = (part.partition(": ") for part in parts)
    violations = [Violation(parse_path(path), problem) for path, _, problem in pairs]
    return violations, int(more[1]) if more else 0
