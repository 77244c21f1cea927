"""Orders serving's summaries against the stored ModelServings, so that neither goes backwards."""

from collections.abc import Hashable
from dataclasses import dataclass

from plainserve.api.kinds import ModelServing
from plainserve.api.meta import Key
from plainserve.api.status import Status

# Serving follows up on a pending write. This bounds the wait if it freezes instead.
PENDING_SECONDS = 45
# After its stream has ended, a write that did happen reaches our watch well within this.
ORPHANED_SECONDS = 2


@dataclass(slots=True)
class Summary:
    uid: str
    version: int
    pending: bool
    status: Status
    stream: Hashable
    expires: float = 0


class SummaryStore:
    def __init__(self) -> None:
        self._latest: dict[Key, Summary] = {}
        self.open_streams = self.streams_opened = 0

    def has(self, stored: ModelServing) -> bool:
        summary = self._latest.get(stored.key)
        return summary is not None and summary.uid == stored.uid

    def offer(self, stored: ModelServing, summary: Summary, now: float) -> bool:
        """Keeps the summary, unless it is older than what we know or is about another object."""
        known = self._latest.get(stored.key)
        if summary.uid != stored.uid or (
            known and known.uid == summary.uid and summary.version < known.version
        ):
            return False
        if summary.pending and summary.version < stored.version:
            return False  # its write has happened already, or will fail
        summary.expires = now + PENDING_SECONDS
        self._latest[stored.key] = summary
        return True

    def newest(self, stored: ModelServing, now: float) -> tuple[Status, float | None]:
        """The newest status, and the seconds after which to ask again, if it is provisional."""
        summary = self._latest.get(stored.key)
        if summary is not None and summary.uid == stored.uid:
            if summary.pending and now < summary.expires:
                return summary.status, summary.expires - now
            if not summary.pending and summary.version > stored.version:
                return summary.status, None
        return stored.status, None

    def stream_opened(self) -> None:
        self.open_streams += 1
        self.streams_opened += 1

    def stream_ended(self, stream: Hashable, now: float) -> list[Key]:
        """The ModelServings whose pending summaries will now never be followed up."""
        self.open_streams -= 1
        orphaned = [key for key, s in self._latest.items() if s.pending and s.stream == stream]
        for key in orphaned:
            self._latest[key].expires = min(self._latest[key].expires, now + ORPHANED_SECONDS)
        return orphaned

    def forget(self, key: Key) -> None:
        self._latest.pop(key, None)

    def clear(self) -> None:
        self._latest.clear()
