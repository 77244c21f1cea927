"""Searches all of a long log, of which one diagnosis would read only the end.

Each stretch is diagnosed behind the one that holds the error so far. So the diagnosis itself
decides whether the program got past that error, or met one that explains more.
"""

from collections.abc import Iterable, Iterator

from plainserve_cli.commands.why.saved_log.repeats import without_repeats
from plainserve_cli.commands.why.saved_log.streams import Origin, read_streams
from plainserve_extractor.public import Diagnosis, diagnose, has_served

# Three stretches together stay within what one diagnosis reads.
_STRETCH_LINES, _STRETCH_SIZE = 1200, 96 * 1024
# A stretch repeats the end of the last, so that a message on the border keeps its opening.
_OVERLAP_LINES, _OVERLAP_SIZE = 60, 8 * 1024
_FEW_LINES = 150
_MOST_STREAMS = 200


def is_long(text: str) -> bool:
    """One diagnosis may not reach its start."""
    return len(text) > 3 * _STRETCH_SIZE or text.count("\n") + text.count("\r") > 3 * _STRETCH_LINES


def diagnose_all(parts: Iterable[str], exit_code: int | None) -> dict[Origin, Diagnosis]:
    """The diagnosis of each stream. Each of `parts` ends with a line."""
    searches: dict[Origin, _Search] = {}
    for part in parts:
        for origin, text in read_streams(part).items():
            search = searches.pop(origin, None) or _Search(exit_code)
            search.read(without_repeats(text))
            searches[origin] = search
            if len(searches) > _MOST_STREAMS:
                # The one that has been silent for longest goes, if possible one with no error.
                del searches[min(searches, key=lambda other: bool(searches[other].held))]
    return {origin: search.found for origin, search in searches.items()}


class _Search:
    """Follows one stream."""

    def __init__(self, exit_code: int | None) -> None:
        self.held: list[str] = []
        """At most two stretches, which show the error that stands."""
        self.found = Diagnosis()
        self._exit_code = exit_code
        self._has_served = False
        self._overlap = ""

    def read(self, text: str) -> None:
        for new in _stretches(text):
            stretch = self._overlap + new
            self._overlap = _end_of(stretch)
            self._has_served = self._has_served or has_served(stretch)
            found = self._diagnose([*self.held, stretch])
            if not found.evidence:
                self.held = []
            elif found != self.found:
                self.held = self._showing(found, stretch)
            self.found = found

    def _showing(self, found: Diagnosis, stretch: str) -> list[str]:
        choices = ([stretch], *([earlier, stretch] for earlier in self.held))
        held = next((choice for choice in choices if self._diagnose(choice) == found), self.held)
        # It is read again with every later stretch, so a half that shows the same will do.
        while len(held) == 1 and len(lines := held[0].splitlines(keepends=True)) > _FEW_LINES:
            halves = (["".join(lines[len(lines) // 2 :])], ["".join(lines[: len(lines) // 2])])
            if (half := next((h for h in halves if self._diagnose(h) == found), None)) is None:
                break
            held = half
        return held

    def _diagnose(self, stretches: list[str]) -> Diagnosis:
        return diagnose("".join(stretches), exit_code=self._exit_code, served=self._has_served)


def _stretches(text: str) -> Iterator[str]:
    lines: list[str] = []
    size = 0
    for line in text.splitlines(keepends=True):
        lines.append(line)
        size += len(line)
        if len(lines) == _STRETCH_LINES or size >= _STRETCH_SIZE:
            yield "".join(lines)
            lines, size = [], 0
    if lines:
        yield "".join(lines)


def _end_of(stretch: str) -> str:
    """Whole lines only, since half a secret may no longer look like one."""
    lines = stretch[-_OVERLAP_SIZE:].splitlines(keepends=True)
    return "".join(lines[len(stretch) > _OVERLAP_SIZE :][-_OVERLAP_LINES:])
