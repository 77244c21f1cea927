"""Prints for people. Users' text is printed as it is: brackets in it are no markup."""

import io
import sys
from enum import StrEnum
from typing import NoReturn

import typer
from rich.console import Console

from plainserve.text import one_line, printable


class Format(StrEnum):
    """The values of `--output`."""

    TEXT = "text"
    JSON = "json"


def safe(text: str) -> str:
    """One line that cannot drive a terminal."""
    return one_line(printable(text))


def replace_unencodable() -> None:
    """Makes standard output print a question mark for a character that its encoding lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def fail(command: str, problem: object, code: int = 1) -> NoReturn:
    console(stderr=True).print(f"plainserve {command}: {problem}", soft_wrap=True)
    raise typer.Exit(code)
