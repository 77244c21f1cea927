"""Makes a difference fit for a status, an Event or a terminal: short, one line, with no secret."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from functools import lru_cache
from itertools import takewhile

from plainserve.api.status import FieldChange
from plainserve.changes.fields import Difference, Variable
from plainserve.engines.config import as_text
from plainserve.text import one_line
from plainserve.text.redaction import clean
from plainserve.text.secret_names import REDACTED, could_be_secret, hints_at_secret, is_secret_name
from plainserve.validation.violation import Path, format_path

_MAX_BYTES = 120
# A long value is redacted as a whole, before the part that has changed is cut out of it.
_READ_BYTES = 16 * 1024
_WORDS_OF_CONTEXT = 2
_SETTING = re.compile(r"[\w.,:/%-]+")
# Under these, Kubernetes has a Secret's name or a token's audience, and never their content.
_REFERENCES = frozenset({"valueFrom", "volumes", "volumeMounts", "envFrom", "imagePullSecrets"})
_CONTAINERS = frozenset({"containers", "initContainers"})
# A misspelt name is the very edit that gets listed, and its value is no less secret.
_OFTEN_MISSPELT = ("apikey", "hftoken", "password")
_FLAG_AND_VALUE = re.compile(r"(?<!\S)(?P<flag>--?[\w-]{1,40}[ =])(?!-)\S+")
# A shorter one would be found in other values by chance.
_SHORTEST_KNOWN = 6


def secrets_in(found: Iterable[Difference]) -> set[str]:
    """The values that their names mark as secrets. An edit may move one under any other name."""
    texts = (
        (difference.path, as_text(value))
        for difference in found
        for value in (difference.before, difference.after)
        if value is not None
    )
    return {t for path, t in texts if len(t) >= _SHORTEST_KNOWN and _is_named_secret(path, t)}


def shown(difference: Difference, secrets: Collection[str]) -> FieldChange:
    path, commands = difference.path, difference.commands
    before = _redacted(path, difference.before, commands[0], secrets)
    after = _redacted(path, difference.after, commands[1], secrets)
    if before and after:
        before, after = _from_first_difference(before, after)
    before, after = (text and one_line(text, _MAX_BYTES) for text in (before, after))
    return FieldChange(clean(format_path(path), _MAX_BYTES), before, after)


def _redacted(path: Path, value: object, command: str, secrets: Collection[str]) -> str | None:
    if value is None:
        return None
    text = as_text(value)
    if not isinstance(value, bool) and text and _is_secret(path, value, text):
        return REDACTED
    for secret in sorted(secrets, key=lambda secret: (-len(secret), secret)):
        text = text.replace(secret, REDACTED)
    text = _FLAG_AND_VALUE.sub(_without_misspelt_secret, clean(text, _READ_BYTES))
    # Some secrets show only by the program that takes them, as in `redis-cli -a`.
    if command and text in command and text not in _cleaned(command):
        return REDACTED
    return text or '""'


@lru_cache(maxsize=2)  # each changed flag asks for the same two
def _cleaned(command: str) -> str:
    return clean(command, len(command.encode()) * 2)


def _is_secret(path: Path, value: object, text: str) -> bool:
    # Secrets go in variables and headers of any name, so only what reads like a setting is shown.
    is_setting = _SETTING.fullmatch(text) and not could_be_secret(text.lstrip("-"))
    is_variable = isinstance(value, Variable) or path[-1] == "value"
    return (is_variable and not is_setting) or _is_named_secret(path, text)


def _is_named_secret(path: Path, text: str) -> bool:
    is_number = text.replace(".", "", 1).isdecimal()
    return any(
        is_secret_name(name) or _is_misspelt(name) or (hints_at_secret(name) and not is_number)
        for name in _telling_names(path)
    )


def _telling_names(path: Path) -> list[str]:
    """The steps that may say what a value is. In an engine's config, all of them may."""
    names = [step for step in path if isinstance(step, str)]
    if "config" in takewhile(lambda name: name not in _REFERENCES | _CONTAINERS, names):
        return names
    if not _REFERENCES.isdisjoint(names):
        return names[-1:]
    # A container's name says nothing.
    return next((names[at + 2 :] for at, name in enumerate(names) if name in _CONTAINERS), names)


def _is_misspelt(name: str) -> bool:
    letters = re.sub("[^a-z]", "", name[:80].lower())
    return bool(get_close_matches(letters, _OFTEN_MISSPELT, n=1, cutoff=0.8))


def _without_misspelt_secret(found: re.Match[str]) -> str:
    return found["flag"] + REDACTED if _is_misspelt(found["flag"]) else found[0]


def _from_first_difference(before: str, after: str) -> tuple[str, str]:
    """Two long values that begin alike, as scripts do, would be cut to the same text."""
    if max(len(before.encode()), len(after.encode())) <= _MAX_BYTES or before == after:
        return before, after
    common = sum(
        1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(before, after, strict=False))
    )
    context = " ".join(before[:common].split(" ")[-1 - _WORDS_OF_CONTEXT :])
    start = common - min(len(context), _MAX_BYTES // 2)
    return (f"...{before[start:]}", f"...{after[start:]}") if start else (before, after)
