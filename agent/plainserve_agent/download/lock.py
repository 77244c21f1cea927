"""The lock on a model's folder. It follows Kthena's rules, so both downloaders can share a cache.

The holder has an flock on `.lock` and touches it every few seconds. Both count, because some
network file systems keep an flock to one node.
"""

import contextlib
import fcntl
import os
import time
from pathlib import Path

from plainserve_agent.download.errors import Cause, DownloadError
from plainserve_agent.download.progress import say

_POLL_SECONDS = 0.5
_STALE_AFTER_SECONDS = 15


class FolderLock:
    """Its holder must call `renew` at least every 5 s."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / ".lock"
        self._held: int | None = None

    def acquire(self, patience: float) -> None:
        """Waits for as long as the holder gets on, and then for `patience` seconds.

        It does not take the lock from a holder that is stuck, which may wake and write again.
        """
        if self._held is not None or self._try_acquire():
            return
        say(f"Waiting for another download into {self._path.parent}")
        patience = max(patience, _STALE_AFTER_SECONDS + 1)  # a dead holder's lock must lapse first
        seen, since = self._signs_of_progress(), time.monotonic()
        while not self._try_acquire():
            time.sleep(_POLL_SECONDS)
            if (signs := self._signs_of_progress()) != seen:
                seen, since = signs, time.monotonic()
            elif time.monotonic() - since >= patience:
                problem = f"the download that holds {self._path} has made no progress"
                raise DownloadError(Cause.CACHE_LOCKED, f"{problem} for {patience:.0f} s")

    def _signs_of_progress(self) -> tuple[bytes, int]:
        """Our downloaders count their steps in the lock. Any downloader makes its files grow."""
        count, size = b"", 0
        with contextlib.suppress(OSError):
            count = self._path.read_bytes()
        for folder, _, names in os.walk(self._path.parent):
            for name in names:
                with contextlib.suppress(OSError):
                    size += Path(folder, name).lstat().st_size
        return count, size

    def _try_acquire(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            if abs(time.time() - self._path.stat().st_mtime) < _STALE_AFTER_SECONDS:
                return False
            if not os.access(self._path, os.W_OK):  # left by a downloader that ran as root
                self._path.unlink()
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        with contextlib.suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The former holder may have removed the file that we opened.
            if os.path.samestat(os.fstat(descriptor), self._path.stat()):
                os.ftruncate(descriptor, 0)
                os.write(descriptor, str(os.getpid()).encode())
                self._held = descriptor
                return True
        os.close(descriptor)
        return False

    def renew(self, steps: int) -> None:
        if self._held is not None:
            with contextlib.suppress(OSError):  # a full disk is for the download to report
                os.pwrite(self._held, f"{os.getpid()} {steps}".encode(), 0)
            os.utime(self._held)

    def release(self) -> None:
        descriptor, self._held = self._held, None
        if descriptor is not None:
            self._path.unlink(missing_ok=True)
            os.close(descriptor)
