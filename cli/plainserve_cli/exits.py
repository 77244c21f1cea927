"""The exit codes of `plainserve why`. Scripts depend on them, so they never change."""

from enum import IntEnum


class Exit(IntEnum):
    """What the command's exit code tells a script."""

    SERVING = 0
    FAILING = 1
    USAGE = 2
    NOT_YET = 3
    NOT_FOUND = 4
    CANNOT_READ = 5
    INTERRUPTED = 130


class WhyError(Exception):
    """A problem that ends the command with one line and an exit code."""

    def __init__(self, problem: str, code: Exit) -> None:
        super().__init__(problem)
        self.code = code
