"""How the commands on a cluster end. Scripts depend on the exit codes, so they never change."""

import contextlib
from collections.abc import Iterator
from enum import IntEnum

import typer

from plainserve_cli import terminal


class Exit(IntEnum):
    """What the command's exit code tells a script."""

    OK = 0
    FAILING = 1
    USAGE = 2
    NOT_YET = 3
    NOT_FOUND = 4
    CANNOT_READ = 5
    INTERRUPTED = 130


class CommandError(Exception):
    """A problem that ends the command with one line and an exit code."""

    def __init__(self, problem: str, code: Exit) -> None:
        super().__init__(problem)
        self.code = code


@contextlib.contextmanager
def exit_on_error(command: str) -> Iterator[None]:
    """Ends the command without a traceback, on a CommandError or on Ctrl-C."""
    try:
        yield
    except CommandError as error:
        terminal.fail(command, terminal.safe(str(error)), error.code)
    except KeyboardInterrupt:
        raise typer.Exit(Exit.INTERRUPTED) from None
