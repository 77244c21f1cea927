"""The checksums that sources give, and the one that we keep where they give none."""

import hashlib
import re
import zlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from plainserve_agent.download.source import RemoteFile

SHA256 = "sha256"
GIT_BLOB = "git-sha1"
CRC32 = "crc32"
MD5_ETAG = re.compile(r'"?(?P<digits>[0-9a-f]{32})(-(?P<parts>[1-9]\d{0,4}))?"?')

_BLOCK_BYTES = 2**20
# The sizes of a part that upload tools use, in MiB and the commonest first.
_PART_MIB = (8, 16, 5, 15, 64, 128, 32, 10, 50, 100, 256, 512, 1024)
# Each guess costs one more MD5 of the file.
_MAX_GUESSES = 2
# MD5 is as slow as a fast network, so it runs beside the transfer.
_MD5_THREADS = ThreadPoolExecutor()


class _EtagOfParts:
    """The ETag that S3 gives an object that was uploaded in parts of one size."""

    def __init__(self, part_bytes: int) -> None:
        self._part_bytes, self._filled = part_bytes, 0
        self._part, self._finished = hashlib.md5(usedforsecurity=False), b""

    def update(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            if self._filled == self._part_bytes:
                self._finished += self._part.digest()
                self._part, self._filled = hashlib.md5(usedforsecurity=False), 0
            piece = rest[: self._part_bytes - self._filled]
            self._part.update(piece)
            self._filled += len(piece)
            rest = rest[len(piece) :]

    def hexdigest(self) -> str:
        return hashlib.md5(self._finished + self._part.digest(), usedforsecurity=False).hexdigest()


def _part_sizes(size: int, parts: int) -> list[int]:
    """An ETag has the number of parts, but not their size."""
    if parts == 1:
        return [size]
    sizes = (mib * 2**20 for mib in _PART_MIB)
    return [part for part in sizes if (parts - 1) * part < size <= parts * part][:_MAX_GUESSES]


class Checksum:
    """A running checksum, of the kind that the file has."""

    def __init__(self, file: RemoteFile) -> None:
        self._algorithm = file.checksum.partition(":")[0] or CRC32
        self._crc, self._expected = 0, file.checksum
        etag = MD5_ETAG.fullmatch(file.version) if file.md5_etag and not file.checksum else None
        self._etag = etag["digits"] if etag else ""
        self._etags: list[_EtagOfParts | hashlib._Hash] = []
        self._running: list[Future[None]] = []
        if etag and etag["parts"]:
            self._etags += map(_EtagOfParts, _part_sizes(file.size, int(etag["parts"])))
        elif etag:
            self._etags.append(hashlib.md5(usedforsecurity=False))
        self._hash = hashlib.sha256()
        if self._algorithm == GIT_BLOB:
            self._hash = hashlib.sha1(f"blob {file.size}\0".encode(), usedforsecurity=False)

    def update(self, data: bytes) -> None:
        self._catch_up()
        self._running = [_MD5_THREADS.submit(etag.update, data) for etag in self._etags]
        if self._algorithm == CRC32:
            self._crc = zlib.crc32(data, self._crc)
        else:
            self._hash.update(data)

    def update_from(self, path: Path, on_block: Callable[[], None]) -> None:
        with path.open("rb") as stream:
            while block := stream.read(_BLOCK_BYTES):
                self.update(block)
                on_block()

    def matches(self) -> bool:
        """True also where the source gives nothing to compare with."""
        self._catch_up()
        if self._etags:
            return any(etag.hexdigest() == self._etag for etag in self._etags)
        return self._expected in ("", self.text())

    def _catch_up(self) -> None:
        for update in self._running:
            update.result()

    def text(self) -> str:
        digits = f"{self._crc:08x}" if self._algorithm == CRC32 else self._hash.hexdigest()
        return f"{self._algorithm}:{digits}"
