"""What the downloader needs from a hub or an object store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class RemoteFile:
    """One version of one file of a model."""

    path: str
    """Relative to the model's folder."""
    size: int
    version: str
    """The commit or the ETag by which the source finds exactly these bytes."""
    checksum: str = ""
    """`algorithm:hex`, or empty where the source gives none."""
    key: str = ""
    """Its name in a bucket."""
    uploaded_at: int = 0
    """In seconds since the epoch, for a file in a bucket."""
    md5_etag: bool = False
    """`version` is the store's checksum: the MD5 of the file, or of its parts' MD5s."""


class Source(Protocol):
    """Where a model comes from. Its methods raise DownloadError, and do not retry."""

    endpoint: str
    credentials: str
    """Equal only for callers that the source takes for the same. Empty for an anonymous one."""
    commit: str
    """What the last listing resolved the revision to. Empty if the source does not say."""

    def list_paths(self, commit: str) -> list[str]:
        """Every file of the model, as of `commit` if that is not empty.

        It raises COMMIT_GONE if the source has the model, but not at that commit.
        """

    def describe(self, path: str) -> RemoteFile:
        """The size and checksum of a listed file."""

    def check_readable(self, paths: Sequence[str]) -> None:
        """Raises unless these listed files may be read. The right to list them does not say."""

    def is_sure_of_checksum(self, file: RemoteFile) -> bool:
        """False if a right file may fail it."""

    def read(self, file: RemoteFile, offset: int, length: int = ...) -> Iterator[bytes]:
        """The file's bytes from `offset` on. There may be fewer or more than `length`."""
