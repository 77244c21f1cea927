"""A worker's `config`: an engine's flags and their values, as the user wrote them."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

# The same for every engine, so that a model keeps its URL when its engine changes.
DEFAULT_PORT = 8000

_NEGATIVE_INTEGER = re.compile(r"-[0-9]+")
# As in a pod, $(NAME) is a variable's value, and before it each $$ stands for one $.
_DOLLARS = re.compile(r"\$+(?=\([-._A-Za-z][-._A-Za-z0-9]*\))")


def flag_name(key: str, long_names: Mapping[str, str]) -> str:
    """Underscores count as dashes, except after a dot, where a JSON key follows."""
    name, dot, inner = key.removeprefix("--").partition(".")
    return long_names.get(name, name.replace("_", "-")) + dot + inner


class EngineConfig:
    """The flags that have a value, by their names."""

    def __init__(
        self, config: Mapping[str, Any] | None, long_names: Mapping[str, str] | None = None
    ) -> None:
        """`long_names` has what the engine's short flags stand for."""
        given = {key: value for key, value in (config or {}).items() if value is not None}
        self.names = {key: flag_name(key, long_names or {}) for key in given}
        self.values = {self.names[key]: value for key, value in given.items()}
        self.written = {self.names[key]: key for key in given}
        """Each flag's key as the user spelt it."""

    def name_in_use(self, *synonyms: str) -> str:
        """Which of a flag's names the user chose. The first, if none."""
        return next((name for name in synonyms if name in self.values), synonyms[0])

    def number(self, name: str, default: int) -> int | None:
        """None if the value is not a whole number."""
        text = as_text(self.values.get(name, default))
        return int(text) if re.fullmatch(r"[0-9]{1,10}", text) else None

    def first_text(self, name: str) -> str:
        """What the engine gets for `first_written`, if that refers to no variable."""
        return _DOLLARS.sub(lambda run: run[0][::2], self.first_written(name))

    def first_written(self, name: str) -> str:
        """The value, or the first of a list of them. Empty if there is none."""
        given = self.values.get(name, "")
        return as_text(next(iter(given), "") if isinstance(given, list) else given)

    @property
    def port(self) -> int:
        return self.number("port", DEFAULT_PORT) or DEFAULT_PORT


def as_text(value: object) -> str:
    """Strings as they are, whole numbers without an exponent, and the rest as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(_with_whole_numbers(value), separators=(",", ":"), sort_keys=True)


def _with_whole_numbers(value: object) -> object:
    if isinstance(value, dict):
        return {key: _with_whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def has_reference(text: str) -> bool:
    return any(len(run) % 2 for run in _DOLLARS.findall(text))


def escaped(text: str) -> str:
    """Text of ours, in a form that can stand among the user's values and refers to nothing."""
    return _DOLLARS.sub(lambda run: run[0] * 2, text)


def for_kubelet(text: str) -> str:
    """Leaves $(NAME) and its escapes to the kubelet, which would turn any other $$ into $ too."""
    return re.sub(rf"({_DOLLARS.pattern})|\$(?=[$(])", lambda found: found[1] or "$$", text)


def as_switch(value: Any) -> Any:
    """The words true and false as booleans, and any other value as it is."""
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    return value


def switched_off(name: str, negatable: Collection[str]) -> tuple[str, ...]:
    """The opposite of a switch, or nothing for one that is off unless it is given."""
    feature = name.removeprefix("no-")
    if feature not in negatable:
        return ()
    return (f"--no-{name}",) if feature == name else (f"--{feature}",)


def reads_as_flag(text: str) -> bool:
    return text.startswith("-") and not _NEGATIVE_INTEGER.fullmatch(text)


def with_value(name: str, text: str) -> tuple[str, ...]:
    """A flag and its value, in a form that argparse cannot take for two flags."""
    return (f"--{name}={text}",) if reads_as_flag(text) else (f"--{name}", text)
