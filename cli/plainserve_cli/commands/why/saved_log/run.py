"""Runs `why --log`: reads a file or standard input, and prints."""

import functools
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import IO, cast

import webencodings

from plainserve_cli import terminal
from plainserve_cli.commands.why import display
from plainserve_cli.commands.why.saved_log import repeats
from plainserve_cli.commands.why.saved_log.findings import report_on_log
from plainserve_cli.exits import Exit, WhyError

_PART_SIZE = 1024 * 1024


def explain_log(path: str, exit_code: int | None, *, as_json: bool) -> Exit:
    # A pipe cannot be read twice, so what does not fit in memory waits in a file with no name.
    with tempfile.SpooledTemporaryFile(_PART_SIZE, "w+", encoding="utf-8", newline="") as earlier:
        log = _read(path, functools.partial(_put_aside, earlier))
        report = report_on_log("stdin" if path == "-" else path, log, _parts(earlier), exit_code)
    if as_json:
        display.print_json(report)
    else:
        display.print_tree(terminal.console(), report.models[0])
        display.print_notes(report.notes)
    return report.exit_code


def _put_aside(file: IO[str], text: str) -> None:
    try:
        file.write(text)
        file.flush()
    except OSError as error:
        problem = f"a log this long needs a temporary file: {error.strerror}; set TMPDIR"
        raise WhyError(problem, Exit.USAGE) from error


def _parts(file: IO[str]) -> Iterator[str]:
    file.seek(0)
    while part := file.read(_PART_SIZE):
        yield part + file.readline(_PART_SIZE)


def _read(path: str, put_aside: Callable[[str], None]) -> str:
    if path == "-" and sys.stdin is None:
        raise WhyError("cannot read the log: standard input is closed", Exit.USAGE)
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
            chunks = iter(functools.partial(file.read, repeats.BLOCK_SIZE), b"")
            # It follows a byte order mark, which is how PowerShell's UTF-16 begins.
            text, _ = webencodings.iter_decode(chunks, webencodings.UTF8, errors="replace")
            return repeats.within_memory(cast("Iterator[str]", text), put_aside)
    except OSError as error:
        raise WhyError(f"cannot read the log {path!r}: {error.strerror}", Exit.USAGE) from error
