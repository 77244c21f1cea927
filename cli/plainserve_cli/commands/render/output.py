"""Writes objects as YAML that kubectl reads back unchanged, in printable ASCII alone."""

from typing import Any

import yaml

from plainserve.api.meta import Json
from plainserve_cli.files.scalars import read_plain

_Base: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class _Dumper(_Base):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    style = "|" if "\n" in text else None if isinstance(read_plain(text), str) else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def as_yaml(obj: Json) -> str:
    # Sorted keys make the output independent of how the input was saved.
    return yaml.dump(obj, Dumper=_Dumper, sort_keys=True, explicit_start=True, width=1000)
