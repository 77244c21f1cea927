"""check_argparse.py ENGINE_TEXT (PROGRAM | -m MODULE) [ARG...]

For a trial: starts the engine's own entry point, and ends it once its parser has answered. It runs
with the Python of the engine's image, which may be as old as 3.9, and prints one line at most.

ENGINE_TEXT is Python that defines MARK, a flag that only the server's parser has, and:
  prepare(line)     gives the line to run, after doing what the parser needs to work with no device
  is_sure(message)  whether a real start would get that error too
  validate(parsed)  gives the error of the checks that follow the parser, or nothing
"""

from __future__ import annotations

import argparse
import difflib
import os
import re
import runpy
import shutil
import signal
import sys
from pathlib import Path
from typing import Any, NoReturn

PASSED, CANNOT_TELL, REFUSED = 0, 1, 78
# For an import that hangs, and for an entry point that gets past us.
SECONDS = 240
# A copy of standard error, to which the engine does not write.
REPORT = 9
# The errors that depend on the text alone. A converter may also open a file or look for a device.
OF_THE_TEXT = re.compile(
    r"ambiguous option|the following arguments are required|(?:argument \S+ )?\S+ was removed in "
    r"|argument \S+ (?:invalid choice|expected |not allowed with|ignored explicit argument"
    r"|[Ii]nvalid (?:int|integer|float|loads|json\w*|human_readable\w*) value"
    r"|Value .* cannot be converted to)"
    r"|.*\[type=(?:json_invalid|unexpected_keyword_argument|literal_error|\w+_parsing),"
)
# The kubelet has left it unexpanded, but the model's own pod may be given the variable.
REFERENCE = re.compile(r"\$\([-.\w]+\)")
# Any other stray word may be a key.
HARMLESS = re.compile(r"(?i)true|false|on|off|-?\d{1,6}")

engine: dict[str, Any] = {}
parse_args = argparse.ArgumentParser.parse_args


def end(code: int, message: str = "") -> NoReturn:
    """At once, as the engine's own handlers would kill its process tree or carry on."""
    opening = {PASSED: "", CANNOT_TELL: "cannot tell: ", REFUSED: "error: "}[code]
    os.write(REPORT, f"{opening}{' '.join(message.split())[:1500]}\n".encode(errors="replace"))
    os._exit(code)


def judge(message: str) -> NoReturn:
    is_sure = not REFERENCE.search(message) and engine["is_sure"](message)
    end(REFUSED if is_sure else CANNOT_TELL, message)


def on_error(_: argparse.ArgumentParser, message: str) -> NoReturn:
    message = " ".join(message.split())
    if not OF_THE_TEXT.match(message):
        end(CANNOT_TELL, message)
    # pydantic quotes the input with its middle cut out, which can defeat redaction.
    judge(re.sub(r" \[type=.*|=\S+(?= could match)", "", message))


def flags_of(parser: argparse.ArgumentParser) -> list[str]:
    flags = list(parser._option_string_actions)
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction) and sys.argv[1] in action.choices:
            flags += flags_of(action.choices[sys.argv[1]])
    return flags


def unrecognized(extra: list[str], known: list[str]) -> str:
    flags = [word.partition("=")[0] for word in extra if re.match(r"--?[A-Za-z]", word)]
    if not flags:
        shown = [word for word in extra if HARMLESS.fullmatch(word) or REFERENCE.search(word)]
        return " ".join(shown) or "a value that belongs to no flag"
    names = [flag[2:] for flag in known if flag.startswith("--")]
    written = flags[0].lstrip("-").replace("_", "-").lower()
    nearest = difflib.get_close_matches(written, names, n=1, cutoff=0.75)
    return f"{flags[0]} (did you mean --{nearest[0]}?)" if nearest else flags[0]


def parse_and_end(parser: argparse.ArgumentParser, args: Any = None, namespace: Any = None) -> Any:
    known = flags_of(parser)
    if engine["MARK"] not in known:
        return parse_args(parser, args, namespace)
    setattr(argparse.ArgumentParser, "error", on_error)  # noqa: B010
    parsed, extra = parser.parse_known_args(args, namespace)
    if extra:
        judge(f"unrecognized arguments: {unrecognized(extra, known)}")
    if problem := engine["validate"](parsed):
        judge(problem)
    end(PASSED)


def console_script(name: str) -> str:
    """The file that pip made for the engine, with its own Python. A wrapper is not ours to run."""
    path = shutil.which(name) or end(CANNOT_TELL, f"the image has no {name}")
    with Path(path).open(errors="replace") as file:
        first, text = file.readline(), file.read(2000)
    python = re.fullmatch(r"#!(/\S*python[\d.]*)\s*", first)
    if not python or not re.search(rf"(?m)^from {Path(name).name}\.\S+ import main$", text):
        end(CANNOT_TELL, f"{path} is not the engine's own program")
    if Path(python[1]).parent != Path(sys.executable).parent:
        os.execv(python[1], [python[1], *getattr(sys, "orig_argv")[1:]])  # noqa: B009
    return path


def main() -> None:
    os.dup2(2, REPORT)
    engine_text, *line = sys.argv[1:]
    signal.signal(signal.SIGALRM, lambda *_: end(CANNOT_TELL, "the parser took too long"))
    signal.signal(signal.SIGTERM, lambda *_: end(CANNOT_TELL, "it was stopped"))
    signal.alarm(SECONDS)
    if line[0] != "-m":
        line[0] = console_script(line[0])
        del sys.path[0]  # the working directory, which a script does not import from
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    # As home.sh does for a user that the image does not know. The engine's imports need both.
    os.environ.setdefault("USER", "engine")
    if not os.access(os.environ.get("HOME", "/"), os.W_OK):
        os.environ["HOME"] = os.environ.get("TMPDIR") or "/tmp"
    exec(engine_text, engine)
    sys.argv = line  # vLLM looks at it while it is imported
    line = engine["prepare"](line)
    setattr(argparse.ArgumentParser, "parse_args", parse_and_end)  # noqa: B010
    if line[0] == "-m":
        sys.argv = line[1:]
        runpy.run_module(line[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = line
        runpy.run_path(line[0], run_name="__main__")


if __name__ == "__main__":
    try:
        main()
    except BaseException as error:
        end(CANNOT_TELL, f"{type(error).__name__}: {error}")
    end(CANNOT_TELL, "the program did not parse its arguments")
