"""Reads a file or standard input as text, in whichever encoding an editor or a shell saved it."""

import json
import sys
from pathlib import Path

STDIN = "-"
MAX_MEBIBYTES = 4
MAX_BYTES = MAX_MEBIBYTES * 1024 * 1024


class UnreadableError(Exception):
    """A file that cannot be read or parsed. Line 0 stands for the whole file."""

    def __init__(self, problem: str, line: int = 0) -> None:
        super().__init__(problem)
        self.line = line


def read_text(name: str) -> str:
    try:
        if name != STDIN:
            with Path(name).open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        else:
            data = sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
    except IsADirectoryError as error:
        raise UnreadableError("is a directory; name the files in it") from error
    except OSError as error:
        raise UnreadableError(f"cannot be read: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise UnreadableError(f"is larger than the limit of {MAX_MEBIBYTES} MiB; split it")
    return _decode(data)


def _decode(data: bytes) -> str:
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        problem = f"is not {encoding.removesuffix('-sig').upper()} text; save it as UTF-8"
        raise UnreadableError(problem, line) from error
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Files that were joined with cat each bring their own byte-order mark.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")
