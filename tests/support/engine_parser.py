"""Talks to an engine's own argument parser, which runs in that engine's venv."""

import contextlib
import json
import os
import subprocess
import time
from pathlib import Path

from tests.support.trials import try_it
from tests.support.upstream import REPO

VARIABLES = {"ENTRY_ADDRESS": "entry.ns", "WORKER_INDEX": "1", "HOME": "/root"}


class Parser:
    def __init__(self, process, venv):
        self._process = process
        self._env = {"PATH": f"{venv}/bin:{os.defpath}", "HF_HUB_OFFLINE": "1"}
        self.flags = json.loads(process.stdout.readline())

    def answer(self, arguments, *, validate=True):
        return self._ask({"arguments": arguments, "validate": validate})

    def trial(self, pod):
        """The trial's own check, in a fork that need not load the engine again."""

        def forked(line, env):
            return self._ask({"trial": line, "env": env})

        return try_it(pod, runner=forked, **self._env)

    def fresh_trial(self, pod, home, **env):
        """The same in a new process, as in a pod. `-rP` shows how long that takes."""
        began = time.monotonic()
        outcome = try_it(pod, HOME=str(home), **self._env, **env)
        print(f"The check took {time.monotonic() - began:.1f} s")
        return outcome

    def _ask(self, request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


@contextlib.contextmanager
def running_parser(venv, folder, **env):
    """`folder` has the parser_process.py to run."""
    with subprocess.Popen(
        [Path(venv) / "bin/python", folder / "parser_process.py"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": str(REPO)} | env,
    ) as process:
        yield Parser(process, venv)


def holds(parsed, wanted):
    """A parsed object also has its defaults."""
    if isinstance(wanted, dict):
        return all(holds(parsed[key], value) for key, value in wanted.items())
    if isinstance(wanted, list):
        return len(parsed) == len(wanted) and all(map(holds, parsed, wanted))
    return parsed == wanted and isinstance(parsed, bool) == isinstance(wanted, bool)
