"""Child processes that log to a file and do not outlive us, and the ports that they listen on."""

import contextlib
import ctypes
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_PR_SET_PDEATHSIG = 1
# Below the kernel's range for outgoing connections, so that a restart finds its port free.
_PORTS = range(20_000, 32_000)
_reservations: list[socket.socket] = []


class LocalClusterError(Exception):
    pass


def free_port() -> int:
    """A loopback port that is free now, and that no other caller on this machine will be given."""
    while True:
        port, claim = random.SystemRandom().choice(_PORTS), socket.socket(socket.AF_UNIX)
        try:
            if sys.platform == "linux":
                claim.bind(f"\0plainserve-port-{port}")
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
        else:
            _reservations.append(claim)
            return port


def wait_until(probe: Callable[[], T | None], what: str, seconds: float = 60) -> T:
    """Returns the probe's first true result."""
    deadline, pause = time.monotonic() + seconds, 0.02
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise LocalClusterError(f"gave up after {seconds:g} s of waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return result


class Process:
    def __init__(
        self, command: Sequence[str], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.command = list(command)
        self.log = log
        self.env = dict(os.environ if env is None else env)
        self._running: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        return self._running.pid if self._running else None

    def start(self) -> None:
        self._running = self._spawn()

    def _spawn(self) -> subprocess.Popen[bytes]:
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        with self.log.open("ab") as log:
            return subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.env,
                # Ctrl-C is for us alone, so that we can stop things in order.
                start_new_session=True,
                preexec_fn=(lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)) if prctl else None,
            )

    def wait_for(self, is_up: Callable[[], object], seconds: float = 90) -> None:
        name = Path(self.command[0]).name

        def probe() -> object:
            if self._running is None or self._running.poll() is not None:
                last = self.log.read_text(errors="replace").strip().splitlines()[-1:]
                raise LocalClusterError(f"{name} has stopped: {''.join(last)[:300]}")
            return is_up()

        wait_until(probe, f"{name} to start", seconds)

    def send_signal(self, number: signal.Signals) -> None:
        if self._running is not None:
            self._running.send_signal(number)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int | None:
        """The exit status, or None if it was not running."""
        running, self._running = self._running, None
        if running is None:
            return None
        running.send_signal(how)
        with contextlib.suppress(subprocess.TimeoutExpired):
            return running.wait(10)
        running.kill()
        return running.wait()
