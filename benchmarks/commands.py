"""Runs a command, and measures its time and its memory."""

import os
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple


class Run(NamedTuple):
    seconds: float
    megabytes: float


def run(
    command: Sequence[object],
    env: Mapping[str, str],
    *,
    stdin: IO[bytes] | None = None,
    exit_code: int = 0,
) -> Run:
    os.sync()  # so that no run pays for what the one before it wrote
    began = time.monotonic()
    with subprocess.Popen(
        list(map(str, command)),
        env=env,
        stdin=stdin,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        # The peak that wait4 gives would include what this process had when it forked.
        peak = 0.0
        while process.poll() is None:
            peak = max(peak, memory_of(process.pid).get("VmHWM", 0))
            time.sleep(0.01)
    if process.returncode != exit_code:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Run(time.monotonic() - began, peak)


def memory_of(pid: int | None) -> dict[str, float]:
    """In MB, by the kernel's name for each figure. A process that has ended has none."""
    status = Path(f"/proc/{pid}/status").read_text()
    found = re.findall(r"^(\w+):\s+(\d+) kB$", status, re.MULTILINE)
    return {name: int(kibibytes) * 1024 / 1e6 for name, kibibytes in found}
