"""A model's files, in a folder or on a hub, of which only small parts are ever read."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from plainserve_cli.commands.fit.errors import FitError


class Files(Protocol):
    """The methods raise FitError."""

    def paths(self) -> list[str]: ...

    def sizes(self, paths: Sequence[str]) -> Mapping[str, int]: ...

    def read(self, path: str, offset: int, length: int) -> bytes:
        """Fewer bytes only at the file's end."""


class Folder:
    """The files of --model-dir."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def paths(self) -> list[str]:
        with self._errors_translated("it"):
            next(self._folder.iterdir(), None)
        found: list[str] = []
        for parent, folders, names in os.walk(self._folder):
            here = Path(parent).relative_to(self._folder)
            # A model's files are at most one folder down, and the user may have named their home.
            folders[:] = [] if here.parts else [name for name in folders if name[0] != "."]
            found += (str(here / name) for name in names if (Path(parent) / name).is_file())
        return sorted(found)

    def sizes(self, paths: Sequence[str]) -> Mapping[str, int]:
        with self._errors_translated("it"):
            return {path: (self._folder / path).stat().st_size for path in paths}

    def read(self, path: str, offset: int, length: int) -> bytes:
        with self._errors_translated(path), (self._folder / path).open("rb") as file:
            file.seek(offset)
            return file.read(length)

    @contextlib.contextmanager
    def _errors_translated(self, what: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FitError(f"{what} cannot be read: {error.strerror}") from error
