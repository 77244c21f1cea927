"""Installs conda-forge's builds of Kubernetes and its tools, once per user and without root."""

import asyncio
import fcntl
import hashlib
import multiprocessing
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from plainserve_localcluster.processes import LocalClusterError

# The API server's flags in control_plane.py are right for this pair of versions.
CONTROL_PLANE = (
    "etcd==3.4.16",
    "kubernetes-server==1.34.3",
    "kubernetes-client==1.34.3",
    "grpcurl==1.9.3",
)


def install(packages: Sequence[str] = CONTROL_PLANE) -> Path:
    """The folder that holds the programs."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "plainserve"
    prefix = cache / hashlib.sha256(" ".join(sorted(packages)).encode()).hexdigest()[:12]
    complete = prefix / ".complete"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                print(f"Installing {', '.join(packages)} in {prefix}", file=sys.stderr)
                # rattler's threads can abort Python as it shuts down, which a fork never does.
                with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fork:
                    fork.submit(_run_install, packages, prefix, cache / "packages").result()
                complete.touch()
    except OSError as error:
        raise LocalClusterError(
            f"cannot install in {cache} ({error}); set XDG_CACHE_HOME"
        ) from error
    return prefix / "bin"


def _run_install(packages: Sequence[str], prefix: Path, downloads: Path) -> None:
    asyncio.run(_install(packages, prefix, downloads))


async def _install(packages: Sequence[str], prefix: Path, downloads: Path) -> None:
    try:
        import rattler
    except ImportError as error:
        raise LocalClusterError(
            'the demo extra is missing; in a checkout, run: pip install ".[demo]"'
        ) from error
    try:
        records = await rattler.solve(
            ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=True)
    except Exception as error:  # rattler's exceptions have no base class of their own
        raise LocalClusterError(
            f"cannot install from conda-forge: {' '.join(str(error).split())}"
        ) from error


if __name__ == "__main__":
    try:
        print(install(sys.argv[1:] or CONTROL_PLANE))
    except LocalClusterError as problem:
        sys.exit(str(problem))
