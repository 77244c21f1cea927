"""Typed access to a model's metadata, which a stranger wrote."""

from plainserve.api.meta import Json
from plainserve.validation.violation import quoted
from plainserve_cli.commands.fit.errors import FitError, NotCoveredError

MOST_LAYERS = 10_000
_LARGEST = 2**40


class Fields:
    """A wrong value raises FitError, and a missing one that is needed NotCoveredError."""

    def __init__(self, values: Json, file: str, prefix: str = "") -> None:
        self.values = {key: value for key, value in values.items() if value is not None}
        self._file, self._prefix = file, prefix

    def count(self, *synonyms: str, default: int | None = None, most: int = _LARGEST) -> int:
        """A whole number. Where there is a default, 0 stands for it."""
        name = next((name for name in synonyms if name in self.values), None)
        if name is None or (default is not None and self.values[name] == 0):
            if default is None:
                raise NotCoveredError(f"{self._file} has no {self._prefix}{synonyms[0]}")
            return default
        value = self.values[name]
        if isinstance(value, list) and value and all(isinstance(item, int) for item in value):
            if len(set(value)) > 1:
                raise NotCoveredError(f"its layers differ in {self._prefix}{name}")
            value = value[0]
        if not _is_number(value) or not 0 < value <= most or value % 1:
            raise self._wrong(name, f"a whole number from 1 to {most:,}")
        return int(value)

    def factor(self, name: str) -> float:
        value = self.values.get(name, 1)
        if not _is_number(value) or not 0 < value <= _LARGEST:
            raise self._wrong(name, "a number above 0")
        return float(value)

    def text(self, *synonyms: str) -> str:
        name = next((name for name in synonyms if name in self.values), "")
        if not isinstance(value := self.values[name] if name else "", str):
            raise self._wrong(name, "text")
        return value

    def items(self, name: str) -> list[object]:
        if not isinstance(value := self.values.get(name, []), list):
            raise self._wrong(name, "a list")
        return value

    def part(self, *synonyms: str) -> "Fields":
        name = next((name for name in synonyms if name in self.values), synonyms[0])
        if not isinstance(value := self.values.get(name, {}), dict):
            raise self._wrong(name, "an object")
        return Fields(value, self._file, f"{self._prefix}{name}.")

    def with_defaults(self, defaults: Json) -> "Fields":
        return Fields(defaults | self.values, self._file, self._prefix)

    def _wrong(self, name: str, wanted: str) -> FitError:
        value = quoted(self.values[name])
        return FitError(f"{self._file}: {self._prefix}{name} must be {wanted}, not {value}")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
