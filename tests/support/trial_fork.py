"""Runs in an engine's venv. A fork of a process that has loaded the engine runs a trial's check."""

import os
import sys


def run(line, env):
    """`line` is `python3 -c TEXT ARG...`. It gives the exit code and the log."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.dup2(writing, 2)
            os.environ.update(env)
            sys.argv = ["-c", *line[3:]]
            exec(line[2], {"__name__": "__main__"})
        finally:
            os._exit(99)
    os.close(writing)
    with os.fdopen(reading) as log:
        text = log.read()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), text
