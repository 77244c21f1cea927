"""Takes off what kubectl, Docker, a node or journald put around a program's lines.

One file may hold the lines of several programs. They are kept apart, because one that starts well
says nothing about the error of another.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import msgspec

_COLOUR = r"(?:\x1b\[[\d;]*m)*"
_RFC_3339 = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)"
_JOURNAL_TIME = (
    rf"(?:\w{{3,5}}\.? +\d\d? \d\d:\d\d:\d\d(?:\.\d+)?|{_RFC_3339}"
    r"|\w{3} \d{4}-\d\d-\d\d \d\d:\d\d:\d\d \S+|\[ *\d+\.\d+\])"
)
# The runtime's stamp has nanoseconds. A program's own is left, as its level may follow it.
_RUNTIME_STAMP = re.compile(
    r"(?m)^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{7,9}(?:Z|[+-]\d\d:\d\d)(?: |$)"
)
_SAMPLED_LINES = 200


class Origin(NamedTuple):
    """Who wrote a stream, as far as the file says."""

    pod: str = ""
    container: str = ""


_Reader: TypeAlias = Callable[[str], tuple[Origin, str] | None]
"""Gives a line's origin and its text, which ends in a line break unless more of it follows."""


class _JsonLine(msgspec.Struct):
    log: str | None = None
    # journald writes a message with colours as a list of bytes.
    message: str | list[int] | None = msgspec.field(default=None, name="MESSAGE")
    container: str = msgspec.field(default="", name="CONTAINER_NAME")
    program: str = msgspec.field(default="", name="SYSLOG_IDENTIFIER")


def _json(line: str) -> tuple[Origin, str] | None:
    """Docker's json-file, or `journalctl -o json`."""
    try:
        entry = msgspec.json.decode(line, type=_JsonLine)
        text = entry.message
        if isinstance(text, list):
            text = bytes(text).decode(errors="replace")
    except (ValueError, RecursionError):
        return None
    if text is not None:
        return Origin(container=entry.container or entry.program), f"{text}\n"
    return None if entry.log is None else (Origin(), entry.log)


def _prefixed(prefix: re.Pattern[str], line: str) -> tuple[Origin, str] | None:
    if (match := prefix.match(line)) is None:
        return None
    fields = match.groupdict("")
    origin = Origin(fields.get("pod", ""), fields.get("container", ""))
    return origin, line[match.end() :] + ("" if fields.get("partial") else "\n")


_PREFIXES = (
    r"\[pod/(?P<pod>[^/\s]+)/(?P<container>[^\]\s]+)\] ?",  # kubectl logs --prefix
    rf"{_RFC_3339} std(?:out|err) (?:F|(?P<partial>P)) ?",  # a node's /var/log/pods
    rf"{_COLOUR}(?P<container>[a-z][\w.-]*) +\|{_COLOUR} ?{_COLOUR}",  # docker compose logs
    rf"{_JOURNAL_TIME} [\w.-]+ (?P<container>[\w.@/()-]+)(?:\[\d+\]|(?<= kernel)): ?",  # journalctl
)
_READERS: tuple[_Reader, ...] = (_json, *(partial(_prefixed, re.compile(p)) for p in _PREFIXES))


def read_streams(log: str) -> dict[Origin, str]:
    lines = re.findall(r"[^\n]+", log.replace("\r\n", "\n"))
    pieces: dict[Origin, list[str]] = defaultdict(list)
    read, origin = _reader_for(lines), Origin()
    for line in lines:
        # A line without the wrapping, such as the rest of a long message, stays with the last.
        origin, text = read(line) or (origin, f"{line}\n")
        pieces[origin].append(text)
    return {origin: _RUNTIME_STAMP.sub("", "".join(texts)) for origin, texts in pieces.items()}


def _reader_for(lines: list[str]) -> _Reader:
    """A program's own line may look wrapped, so a form counts only if most lines have it."""
    unindented = [line for line in lines if line[:1].strip() and not line.startswith("-- ")]
    for sample in (unindented[:_SAMPLED_LINES], unindented[-_SAMPLED_LINES:]):
        for read in _READERS:
            if 2 * sum(read(line) is not None for line in sample) >= len(sample):
                return read
    return lambda _: None
