"""Times `plainserve render` on the worst inputs that we know of within its limits."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import run
from benchmarks.fleets import booster
from benchmarks.rows import Row
from plainserve_cli.files.source import MAX_BYTES
from plainserve_localcluster.services import script


def _filled(piece: str, start: str = "", end: str = "") -> str:
    return start + piece * ((MAX_BYTES - len(start) - len(end)) // len(piece)) + end


def measure() -> Iterator[Row]:
    model = json.dumps(booster("m", 1000))
    inputs = {
        "one model": model,
        "4 MiB of models": _filled(f"{model}\n---\n"),
        "4 MiB of tiny YAML items": _filled("a,", "kind: ConfigMap\ndata: [", "]"),
        "4 MiB of tiny JSON items": _filled("0,", '{"kind": "ConfigMap", "data": [', "0]}"),
    }
    with tempfile.TemporaryDirectory(prefix="plainserve-bench-") as scratch:
        file = Path(scratch) / "input"
        for title, text in inputs.items():
            file.write_text(text)
            yield Row(
                f"render: {title}",
                [run([script("plainserve"), "render", file], {}).seconds],
                5,
                " s",
            )
