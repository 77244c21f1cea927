"""The commits of one model on a volume, and the links by which an engine reads one of them.

The first commit lies directly in the model's folder, where Kthena and running pods expect it. Each
later one has a folder below `.plainserve/commits/`, so no file changes under a running engine.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from plainserve_agent.download import selection
from plainserve_agent.download.errors import DownloadError
from plainserve_agent.download.folder import Folder
from plainserve_agent.download.request import Request


class Model(NamedTuple):
    """The files that one pod's engine gets."""

    folder: Folder
    paths: Sequence[str]


class Cache:
    """As it was when this was made."""

    def __init__(self, request: Request, on_progress: Callable[[], None]) -> None:
        self._request, self._on_progress = request, on_progress
        self._commits = request.directory / ".plainserve/commits"
        self.top = Folder(request.directory, on_progress)
        later = sorted(self._commits.glob("*")) if request.link_directory else []
        self.folders = [self.top, *(Folder(directory, on_progress) for directory in later)]

    def folder_for(self, commit: str) -> Folder:
        directory = self._commits / commit
        known = (folder for folder in self.folders if folder.directory == directory)
        return next(known, None) or Folder(directory, self._on_progress)

    def lenders(self) -> list[Folder]:
        reuse = self._request.reuse
        return [*self.folders, *([Folder(reuse, self._on_progress)] if reuse else [])]

    def whole_models(self) -> Iterator[Model]:
        """Those that answer the request as far as their records can tell, the newest first."""
        request = self._request
        whole = (f for f in self.folders if f.record.whole and f.record.source == request.uri)
        for folder in sorted(whole, key=lambda folder: folder.saved_at, reverse=True):
            record = folder.record
            if request.commit and record.commit:
                fits = record.commit == request.commit
            else:
                fits = request.revision in (record.revision, record.commit)
            if fits and (paths := _recorded_paths(folder, request.wanted)):
                yield Model(folder, paths)


def _recorded_paths(folder: Folder, wanted: selection.Wanted) -> list[str]:
    """A model that was fetched under other flags will do if nothing narrower chose its files."""
    whole = folder.record.whole
    for key in sorted(whole, key=lambda key: key != selection_key(wanted)):
        with contextlib.suppress(DownloadError, msgspec.DecodeError):
            then = msgspec.json.decode(key, type=selection.Wanted)
            if list(then.globs) == list(wanted.globs) and list(then.files) in ([], [*wanted.files]):
                return selection.select(whole[key], wanted)
    return []


def selection_key(wanted: selection.Wanted) -> str:
    return msgspec.json.encode(wanted).decode()


def link(model: Model, directory: Path) -> None:
    """Engines run as any user, and some write beside their weights, so the folders are open."""
    directory.mkdir(parents=True, exist_ok=True)
    # An init container runs again when its node restarts, perhaps for another commit.
    for old in filter(Path.is_symlink, list(directory.rglob("*"))):
        old.unlink()
    for path in model.paths:
        target = directory / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        target.symlink_to(model.folder.directory / path)
    for folder in (directory, *directory.rglob("*/")):
        with contextlib.suppress(PermissionError):  # the engine made it
            folder.chmod(0o777)
