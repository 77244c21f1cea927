"""What the user asks `why` about, checked before the cluster is called."""

import re
from dataclasses import dataclass

from plainserve_cli.commands.why.adapters import ADAPTERS, MODELS
from plainserve_cli.commands.why.adapters.base import Adapter
from plainserve_cli.exits import Exit, WhyError

_NAME = re.compile(r"[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?")


@dataclass(frozen=True)
class Options:
    """Which models to explain, and where to look for them."""

    adapters: tuple[Adapter, ...]
    name: str
    """Empty for all models."""
    namespace: str
    """Empty for that of the context."""
    everywhere: bool
    context: str
    read_logs: bool
    only_failing: bool


def parse(
    model: str,
    namespace: str,
    context: str,
    *,
    everywhere: bool,
    read_logs: bool,
    only_failing: bool,
) -> Options:
    kind, slash, name = model.rpartition("/")
    adapters = (_adapter(kind),) if slash else MODELS
    if model and not _NAME.fullmatch(name):
        raise WhyError(f"{name!r} is not a valid name", Exit.USAGE)
    if namespace and not _NAME.fullmatch(namespace):
        raise WhyError(f"{namespace!r} is not a valid namespace", Exit.USAGE)
    if name and only_failing:
        raise WhyError("--failing filters the list, so it takes no name", Exit.USAGE)
    return Options(adapters, name, namespace, everywhere, context, read_logs, only_failing)


def _adapter(text: str) -> Adapter:
    # As with kubectl, a group may follow, with or without its version: deployments.v1.apps.
    word, _, suffix = text.lower().partition(".")
    for adapter in ADAPTERS.values():
        kind = adapter.kind
        group, _, version = kind.api_version.rpartition("/")
        named = word in (kind.name.lower(), kind.plural, *adapter.short_names)
        if named and suffix in ("", group, f"{version}.{group}"):
            return adapter
    known = ", ".join(name.lower() for name in ADAPTERS)
    raise WhyError(f"unknown kind {text!r}; use one of {known}", Exit.USAGE)
