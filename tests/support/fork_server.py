"""Starts a service by forking a Python that has already imported it.

The tests start services some 500 times, and each start spends over a second of CPU on imports.
A forked service is still a process of its own, with its own flags, environment, log and metrics.
Run as a program, this file is the server: it answers one line of JSON with another.
"""

import ctypes
import functools
import importlib
import json
import os
import signal
import subprocess
import sys
import threading
import time

PR_SET_PDEATHSIG = 1

_lock = threading.Lock()


class ForkedProcess:
    """Runs the `main` of a module. It has the part of Popen's interface that Process uses.

    Processes with the same `server` number hash their strings alike, and so order their sets alike.
    """

    def __init__(self, module, command, env, log, server):
        self._server = _start_server(module, server)
        self.returncode = None
        log.touch()
        self.pid = self._ask(command=command, env=env, log=str(log))

    def _ask(self, **request):
        with _lock:
            print(json.dumps(request), file=self._server.stdin, flush=True)
            return json.loads(self._server.stdout.readline())

    def poll(self):
        if self.returncode is None:
            self.returncode = self._ask(poll=self.pid)
        return self.returncode

    def wait(self, timeout=60):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
            time.sleep(0.02)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@functools.cache
def _start_server(module, _number):
    """It ends when this process does, which closes its input."""
    return subprocess.Popen(
        # -P keeps this folder's modules from hiding others of the same name.
        [sys.executable, "-P", __file__, module],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        # The kubernetes package reads this as it is imported, and must not learn of a real cluster.
        env=os.environ | {"KUBECONFIG": os.devnull},
        start_new_session=True,
    )


def _serve():
    """Returns only in a new child, with the request that it was forked for."""
    for request in map(json.loads, sys.stdin):
        if "poll" in request:
            ended, status = os.waitpid(request["poll"], os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if ended else None
        elif (answer := os.fork()) == 0:
            return request
        print(json.dumps(answer), flush=True)
    os._exit(0)


def _become(inherited, command, env, log):
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    # What the service's own imports have added to the environment stays.
    for name in inherited - env.keys():
        del os.environ[name]
    os.environ.update(env)
    sys.argv = command


if __name__ == "__main__":
    variables = set(os.environ)
    service = importlib.import_module(sys.argv[1])
    _become(variables, **_serve())
    sys.exit(service.main())
