"""Keeps what is worth reading of a log that arrives in pieces, in bounded memory."""

import string
from collections import Counter

from plainserve_extractor.diagnosis.log_lines import MAX_LINE_LENGTH

_KEPT_BYTES = 1024 * 1024
# More than is read of a line, so that its reader still sees that it was cut.
_KEPT_OF_LINE = 2 * MAX_LINE_LENGTH
# Enough for the frames of eight workers' tracebacks, and to see that an engine went on answering.
_KEPT_OF_A_KIND = 64
_THINNED_ABOVE_LINES = 2000
# Times, counters, addresses, hexadecimal IDs and bars are made of the rest.
_TELLING = set(string.ascii_letters) - set(string.hexdigits)
_VARYING = bytes(byte for byte in range(256) if chr(byte) not in _TELLING)


class LogTail:
    """The end of a log, with only the latest of the lines that keep repeating.

    A huge line has only its opening and its last redrawing.
    """

    def __init__(self) -> None:
        self.received = self.lines = 0
        self.was_cleared = False
        self._text = bytearray()

    def clear(self) -> None:
        self.was_cleared = self.received > 0
        self.received = self.lines = 0
        self._text.clear()

    def add(self, piece: bytes) -> None:
        self.received += len(piece)
        self.lines += piece.count(b"\n")
        self._text += piece
        if len(self._text) > 2 * _KEPT_BYTES:
            text = b"\n".join(map(_shorten, self._thinned()))
            excess = len(text) - _KEPT_BYTES
            self._text[:] = text[text.find(b"\n", excess) + 1 :] if excess > 0 else text

    def __bytes__(self) -> bytes:
        return b"\n".join(self._thinned())

    def _thinned(self) -> list[bytes]:
        lines = bytes(self._text).split(b"\n")
        if self.lines <= _THINNED_ABOVE_LINES:
            return lines
        later: Counter[bytes] = Counter()
        kept = []
        for line in reversed(lines):
            kind = line.translate(None, _VARYING)
            later[kind] += 1
            if later[kind] <= _KEPT_OF_A_KIND:
                kept.append(line)
        return kept[::-1]


def _shorten(line: bytes) -> bytes:
    if len(line) <= 2 * _KEPT_OF_LINE:
        return line
    redrawn = line.rfind(b"\r", _KEPT_OF_LINE, -1)
    last_state = line[redrawn : redrawn + _KEPT_OF_LINE] if redrawn > 0 else b""
    return line[:_KEPT_OF_LINE] + last_state + (b"\r" if line.endswith(b"\r") else b"")
