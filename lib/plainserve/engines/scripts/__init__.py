"""The shell scripts that run in other people's images, where our Python is not installed.

They are POSIX shell, the one language that every engine's image has. The scripts in this folder
serve all engines, and an engine's own lie in its folder. A pod gets them side by side in DIRECTORY.
Users' text is only ever one of their arguments.

New pods of a stored template get the present release's scripts. So a script's name and its
settings are a stored format: add to them, but keep what an earlier release has generated working.
"""

import functools
import re
from collections.abc import Iterable
from pathlib import Path

DIRECTORY = "/plainserve-scripts"

_OTHER_SCRIPT = re.compile(r'"\$\{0%/\*\}/([\w-]+\.sh)"')


def command(name: str, *arguments: str) -> list[str]:
    """Runs the script through `sh`, so that its volume need not allow programs."""
    return ["sh", f"{DIRECTORY}/{name}", *arguments]


def pasted(name: str) -> list[str]:
    """Runs the script's text. For a trial's pod, which is never stored and has no such volume."""
    return ["sh", "-c", _texts()[name], name]


@functools.cache
def python_text(name: str) -> str:
    """A program for the Python of an engine's image, which a trial's pod carries too."""
    return next(Path(__file__).parent.parent.glob(f"*/{name}")).read_text()


def settings(**values: object) -> list[str]:
    """Each value as --name=value, or as --name if it is True. Empty ones are left out."""
    flags = {f"--{name.replace('_', '-')}": value for name, value in values.items() if value}
    return [flag if value is True else f"{flag}={value}" for flag, value in flags.items()]


def texts_for(commands: Iterable[list[str]]) -> dict[str, str]:
    """By name, the scripts that these commands run, and those that the scripts need in turn."""
    texts = _texts()
    needed = [name for line in commands for name in texts if line[:2] == command(name)]
    for name in needed:
        needed += sorted(set(_OTHER_SCRIPT.findall(texts[name])).difference(needed))
    return {name: texts[name] for name in sorted(needed)}


@functools.cache
def _texts() -> dict[str, str]:
    # Without comments and indentation, pods are smaller and a rewording does not change them.
    texts = {}
    for script in Path(__file__).parent.parent.glob("*/*.sh"):
        lines = (line.strip() for line in script.read_text().splitlines())
        texts[script.name] = "\n".join(line for line in lines if line and not line.startswith("#"))
    return texts
