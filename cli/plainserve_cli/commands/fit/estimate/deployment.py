"""One engine as a manifest asks for it: its flags, its image and its limits."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from plainserve.api.meta import Json
from plainserve.validation.violation import quoted
from plainserve_booster.public import EngineConfig, as_switch, as_text
from plainserve_cli.commands.fit.errors import FitError

_AMOUNT = re.compile(r"(-?[0-9]{1,18}(?:\.[0-9]{1,18})?)([kKmMgGtT]?)")


class Flags(EngineConfig):
    """Reads values as the engines' parsers do. Each method takes a flag's synonyms."""

    def given(self, *names: str) -> bool:
        """It is set, and not to false or 0."""
        return as_switch(self.values.get(self.name_in_use(*names))) not in (None, False, "0")

    def switch(self, *names: str, default: bool = False) -> bool:
        if any(self.given(f"no-{name}") for name in names):
            return False
        return self.given(*names) if self.name_in_use(*names) in self.values else default

    def word(self, *names: str, default: str = "auto") -> str:
        return self.first_text(self.name_in_use(*names)).lower() or default

    def amount(self, *names: str, default: float = 0, least: float = 0) -> float:
        """As in vLLM, 32k is 32,000 and 32K is 32,768."""
        name = self.name_in_use(*names)
        if name not in self.values:
            return default
        match = _AMOUNT.fullmatch(as_text(self.values[name]).strip())
        if match is None or float(match[1]) < least:
            raise self.wrong(name, f"a number of at least {least:g}")
        power = "_kmgt".index(match[2].lower() or "_")
        return float(match[1]) * float((1024 if match[2].isupper() else 1000) ** power)

    def count(self, *names: str, default: int = 0, least: int = 1) -> int:
        return int(self.amount(*names, default=default, least=least))

    def fraction(self, *names: str, default: float) -> float:
        if not 0 < (value := self.amount(*names, default=default)) <= 1:
            raise self.wrong(self.name_in_use(*names), "above 0 and at most 1")
        return value

    def key(self, *names: str) -> str:
        """As the user spelt it, so that a suggested line replaces theirs."""
        name = self.name_in_use(*names)
        return self.written.get(name, name)

    def wrong(self, name: str, wanted: str) -> FitError:
        return FitError(
            f"config.{self.key(name)} must be {wanted}, not {quoted(self.values[name])}"
        )


@dataclass(frozen=True)
class Deployment:
    """One worker of a ModelBooster."""

    engine: str
    """vLLM, SGLang or llama.cpp."""
    image: str = ""
    config: Json = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    pods: int = 1
    may_span_pods: bool = True
    gpus: int = 0
    """In each pod. 0 if it asks for none."""
    gpu_resource: str = ""
    claims_gpus: bool = False
    """They come from resource claims. Each counts as one, since a manifest does not say more."""
    long_names: Mapping[str, str] = field(default_factory=dict)
    """What the engine's short flags stand for."""
    memory_limit: int = 0
    memory_request: int = 0
    own_command: bool = False
    """Its podTemplate replaces the engine's command or arguments."""

    @property
    def flags(self) -> Flags:
        return Flags(self.config, self.long_names)

    def is_on(self, variable: str) -> bool:
        return self.variables.get(variable, "").strip().lower() in ("1", "true")
