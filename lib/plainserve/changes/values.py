"""Makes a difference fit for a status, an Event or a terminal: short, one line, with no secret."""

import re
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


def shown(difference: Difference) -> FieldChange:
    path, commands = difference.path, difference.commands
    before = _redacted(path, difference.before, commands[0])
    after = _redacted(path, difference.after, commands[1])
    if before and after:
        before, after = _from_first_difference(before, after)
    before, after = (text and one_line(text, _MAX_BYTES) for text in (before, after))
    return FieldChange(clean(format_path(path), _MAX_BYTES), before, after)


def _redacted(path: Path, value: object, command: str) -> str | None:
    if value is None:
        return None
    text = as_text(value)
    if not isinstance(value, bool) and text and _is_secret(path, value, text):
        return REDACTED
    text = clean(text, _READ_BYTES)
    # Some secrets show only by the program that takes them, as in `redis-cli -a`.
    if command and text in command and text not in clean(command, len(command.encode()) * 2):
        return REDACTED
    return text or '""'


def _is_secret(path: Path, value: object, text: str) -> bool:
    names = [step for step in path if isinstance(step, str)]
    if isinstance(value, Variable):
        # Secrets go in variables of any name, so only what reads like a setting is shown.
        is_setting = _SETTING.fullmatch(text) and not could_be_secret(text.lstrip("-"))
        return not is_setting or is_secret_name(names[-1]) or _is_hinted(names[-1], text)
    if not _REFERENCES.isdisjoint(names):
        names = names[-1:]
    elif "containers" in names[:-2]:
        names = names[names.index("containers") + 2 :]  # a container's name says nothing
    return any(is_secret_name(name) or _is_hinted(name, text) for name in names)


def _is_hinted(name: str, text: str) -> bool:
    return hints_at_secret(name) and not text.replace(".", "", 1).isdecimal()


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
