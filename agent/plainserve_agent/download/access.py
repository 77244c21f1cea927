"""Where a folder's files came from, and whom that source has let read them.

A pod asks the source itself whenever it can. These notes decide only while the source is away.
Each is an empty file, so they need no lock, and a downloader that does not know them keeps them.
"""

import contextlib
import hashlib
from functools import cached_property
from pathlib import Path

_ORIGIN = "from-"


class Caller:
    """One set of credentials at one endpoint, as the names of notes."""

    def __init__(self, uri: str, endpoint: str, credentials: str) -> None:
        self._place, self._credentials = f"{endpoint} {uri}".encode(errors="replace"), credentials
        self.origin = _ORIGIN + hashlib.sha256(self._place).hexdigest()[:32]
        self.anyone = f"anyone-{self.origin}"

    @cached_property
    def name(self) -> str:
        """Other tenants' engines can see it and a key may be weak, so the hash is a slow one."""
        if not self._credentials:
            return self.anyone
        secret = self._credentials.encode(errors="replace")
        return hashlib.pbkdf2_hmac("sha256", secret, self._place, 200_000).hex()


class Access:
    """The notes of one folder. Those that cannot be written last for this run."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._notes: set[str] = set()
        with contextlib.suppress(OSError):
            self._notes = {path.name for path in directory.iterdir()}

    @property
    def has_origin(self) -> bool:
        """False where Kthena's downloader or an earlier one of ours filled the folder."""
        return any(note.startswith(_ORIGIN) for note in self._notes)

    def is_from(self, caller: Caller) -> bool:
        return caller.origin in self._notes

    def permits(self, caller: Caller) -> bool:
        return caller.anyone in self._notes or caller.name in self._notes

    def add_origin(self, caller: Caller) -> None:
        self._add(caller.origin)

    def grant(self, caller: Caller) -> None:
        self._add(caller.name)

    def revoke(self, caller: Caller) -> None:
        self._remove(caller.name)

    def clear(self) -> None:
        for note in list(self._notes):
            self._remove(note)

    def _add(self, note: str) -> None:
        self._notes.add(note)
        with contextlib.suppress(OSError):
            self._directory.mkdir(exist_ok=True, parents=True)
            (self._directory / note).touch()

    def _remove(self, note: str) -> None:
        self._notes.discard(note)
        with contextlib.suppress(OSError):
            (self._directory / note).unlink()
