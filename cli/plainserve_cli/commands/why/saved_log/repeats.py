"""Shortens a log by dropping the stretches that say nothing new.

The diagnosis reads only the end of a log, so health checks or a progress bar could push the error
out of its sight. A block of lines goes if each of them comes again later, numbers aside. The last
of every kind of line stays, and with it any sign that the program got past an error.
"""

import string
from collections.abc import Callable, Iterable, Iterator

# Larger blocks keep more noise around an error, and smaller ones take longer.
BLOCK_SIZE = 8 * 1024
_MOST_KEPT = 2 * 1024 * 1024
_MOST_HELD = 4 * _MOST_KEPT
# Docker cuts a line at 16 KiB, and its JSON may take six times that.
_LONGEST_LINE = 128 * 1024
# Counters, times, hexadecimal IDs and bars are made of the rest.
_TELLING = (set(string.ascii_letters) - set(string.hexdigits)) | {"\n", "\r"}
_VARYING = bytes(byte for byte in range(256) if chr(byte) not in _TELLING)


def within_memory(chunks: Iterable[str], put_aside: Callable[[str], object]) -> str:
    """The end of the log. What comes before it and is no mere repeat goes to `put_aside`, in order.

    A log that is small enough is left whole, since it may hold the lines of several programs.
    """

    def shortened(blocks: list[str]) -> list[str]:
        earlier, kept = _last_of_each(blocks)
        for block in earlier:
            put_aside(block)
        return kept

    blocks: list[str] = []
    size = 0
    for block in _blocks(chunks):
        blocks.append(block)
        size += len(block)
        if size > _MOST_HELD:
            blocks = shortened(blocks)
            size = sum(map(len, blocks))
    return "".join(shortened(blocks) if size > _MOST_KEPT else blocks)


def without_repeats(text: str) -> str:
    chunks = (text[at : at + BLOCK_SIZE] for at in range(0, len(text), BLOCK_SIZE))
    earlier, kept = _last_of_each(list(_blocks(chunks)))
    return "".join(earlier + kept)


def _blocks(chunks: Iterable[str]) -> Iterator[str]:
    """Each ends with a line, or with one state of a progress bar. A huge line loses its middle."""
    unfinished = ""
    for chunk in chunks:
        if end := max(chunk.rfind("\n"), chunk.rfind("\r")) + 1:
            yield unfinished + chunk[:end]
            unfinished = chunk[end:]
        elif len(unfinished) < _LONGEST_LINE:
            unfinished += chunk
    yield unfinished


def _last_of_each(blocks: list[str]) -> tuple[list[str], list[str]]:
    """The blocks for which there is no room, as they are, and those that are kept of the rest."""
    kept: list[str] = []
    later: set[bytes] = set()
    size = 0
    for at, block in reversed(list(enumerate(blocks))):
        lines = _kinds_of_line(block)
        if not lines <= later or not kept:
            kept.append(block)
            later |= lines
            size += len(block)
            if size > _MOST_KEPT:
                return blocks[:at], kept[::-1]
    return [], kept[::-1]


def _kinds_of_line(block: str) -> set[bytes]:
    # In JSON, the carriage returns of a progress bar are escaped.
    return set(block.encode().replace(b"\\r", b"\r").translate(None, _VARYING).split())
