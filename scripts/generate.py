"""Writes the generated files: gRPC stubs, pod types, the CRDs, the chart's copies, and doc tables.

With --check it changes nothing, and fails if any of them is out of date.
"""

import json
import re
import sys
import tempfile
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from chart_files import GENERATED, chart_files
from doc_tables import doc_tables
from grpc_tools import protoc
from kubernetes.aio.client import models

REPO = Path(__file__).resolve().parents[1]
STUBS = REPO / "lib/plainserve/v1"

_SCALARS = {"str": "string", "int": "integer", "bool": "boolean"}
# The client's models call these plain strings.
_QUANTITIES = {"limits", "requests", "overhead", "sizeLimit", "divisor"}


def stubs() -> dict[Path, str]:
    tools = Path(sys.executable).parent
    with tempfile.TemporaryDirectory() as out:
        arguments = [
            f"-I{REPO / 'protos'}",
            f"-I{resources.files('grpc_tools') / '_proto'}",
            *(f"--plugin={tools / name}" for name in ("protoc-gen-mypy", "protoc-gen-mypy_grpc")),
            *(f"--{name}_out={out}" for name in ("python", "grpc_python")),
            *(f"--{name}_out=quiet:{out}" for name in ("mypy", "mypy_grpc")),
            *map(str, sorted((REPO / "protos").rglob("*.proto"))),
        ]
        if protoc.main(["protoc", *arguments]):
            sys.exit("protoc failed")
        files = {STUBS / path.name: path.read_text() for path in Path(out).rglob("*.py*")}
    # Protos without a service get empty gRPC modules.
    kept = {
        path: text for path, text in files.items() if "_grpc" not in path.name or "Stub" in text
    }
    return kept | {STUBS / "__init__.py": '"""Generated from protos/ by `make generate`."""\n'}


def core_types() -> dict[Path, str]:
    types: dict[str, Any] = {}

    def schema(kind: str, field: str) -> dict[str, Any]:
        if match := re.fullmatch(r"List\[(.+)\]", kind):
            return {"type": "array", "items": schema(match[1], field)}
        if match := re.fullmatch(r"Dict\[str, (.+)\]", kind):
            return {"type": "object", "additionalProperties": schema(match[1], field)}
        if kind == "str" and field in _QUANTITIES:
            return {"$ref": "Quantity"}
        if kind in _SCALARS:
            return {"type": _SCALARS[kind]}
        name = "IntOrString" if kind == "object" else kind.rpartition("V1")[2]
        if name not in (*types, "IntOrString", "ObjectMeta"):
            model = getattr(models, kind)
            names = model.attribute_map
            required = [
                names[key] for key, info in model.model_fields.items() if info.is_required()
            ]
            types[name] = {
                "type": "object",
                "properties": {
                    names[key]: schema(t, names[key]) for key, t in model.openapi_types.items()
                },
            } | ({"required": required} if required else {})
        return {"$ref": name}

    schema("V1PodSpec", "")
    lines = (f"{json.dumps(name)}: {json.dumps(types[name])}" for name in sorted(types))
    return {REPO / "lib/plainserve/api/schema/core_types.json": "{\n" + ",\n".join(lines) + "\n}\n"}


def crd_files() -> dict[Path, str]:
    # The schemas read the pod types on import, so those must have been written first.
    from plainserve import crds

    header = "# Generated from lib/plainserve/api/schema by `make generate`.\n"
    return {
        # The trip through JSON undoes shared objects, which YAML would write as aliases.
        REPO / f"deploy/crds/{crd['spec']['names']['plural']}.yaml": header
        + yaml.safe_dump(json.loads(json.dumps(crd)), sort_keys=False, width=100)
        for crd in crds.definitions()
    }


def main() -> None:
    check = sys.argv[1:] == ["--check"]
    stale: list[Path] = []
    # In these folders, a file that is no longer generated must go.
    owned = {stubs: STUBS.glob("*.py*"), chart_files: GENERATED.rglob("*.*")}
    for generate in (stubs, core_types, crd_files, chart_files, doc_tables):
        files = generate()
        changed = [
            path for path, text in files.items() if not path.exists() or path.read_text() != text
        ]
        extra = set(owned.get(generate, ())) - set(files)
        stale += [*changed, *extra]
        if not check:
            for path in changed:
                path.parent.mkdir(exist_ok=True)
                path.write_text(files[path])
            for path in extra:
                path.unlink()
    if check and stale:
        names = ", ".join(str(path.relative_to(REPO)) for path in stale)
        sys.exit(f"out of date, run `make generate`: {names}")


if __name__ == "__main__":
    main()
