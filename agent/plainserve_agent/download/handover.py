"""Gives a model's folder to the downloader's user. This is all that a pod does as root.

A host path or a fresh claim belongs to root, and Kubernetes applies no fsGroup to the former.
"""

import contextlib
import os
import stat
from pathlib import Path

# The group's bit counts in place of the others' if the pod has that group, as it may have root's.
_MAY_PASS = stat.S_IXGRP | stat.S_IXOTH


def hand_over(directory: Path, reuse: Path | None, user: int) -> None:
    """It never fails: a whole folder need not be writable, and the downloader names what is not."""
    with contextlib.suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError):
        cache = directory.parent.stat()
        if cache.st_uid != user and cache.st_mode & _MAY_PASS != _MAY_PASS:
            directory.parent.chmod(stat.S_IMODE(cache.st_mode) | _MAY_PASS)
    # Linux lets only those who may write to a file make a hard link to it.
    for top in filter(None, (directory, reuse)):
        with contextlib.suppress(OSError):
            # By descriptors, so that no link leads root out of the folder.
            for _, _, names, folder in os.fwalk(top):
                _give_folder(folder, user)
                for name in names:
                    _give_file(name, folder, user)


def _give_folder(descriptor: int, user: int) -> None:
    """Its group stays, and with it the rights of pods that share the cache by an fsGroup."""
    status = os.fstat(descriptor)
    if status.st_uid != user:
        try:
            os.fchown(descriptor, user, -1)
        except PermissionError:  # NFS makes root a nobody, who cannot give away what it has made
            with contextlib.suppress(OSError):
                os.fchmod(descriptor, stat.S_IMODE(status.st_mode) | stat.S_IRWXO)


def _give_file(name: str, folder: int, user: int) -> None:
    with contextlib.suppress(OSError):
        if os.stat(name, dir_fd=folder, follow_symlinks=False).st_uid != user:
            os.chown(name, user, -1, dir_fd=folder, follow_symlinks=False)
