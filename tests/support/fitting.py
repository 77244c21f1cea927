"""Runs `plainserve fit`, and makes the manifests and model files that it is asked about."""

import json
import math

import gguf
from typer.testing import CliRunner

from plainserve_cli.main import app
from tests.support.manifests import booster

IMAGES = {
    "vLLM": "vllm/vllm-openai:v{}",
    "SGLang": "lmsysorg/sglang",
    "LlamaCpp": "ghcr.io/ggml-org/llama.cpp:server",
}


def model(config=None, *, engine="vLLM", version="0.35.0", gpus=1, memory="", pods=1, **backend):
    limits = {name: n for name, n in {"nvidia.com/gpu": gpus, "memory": memory}.items() if n}
    worker = {"image": IMAGES[engine].format(version), "config": config or {}, "pods": pods}
    return booster("demo", worker | {"resources": {"limits": limits}}, type=engine, **backend)


def fit(given, *flags, **options):
    """`given` is a manifest, the text of some, or an hf:// name."""
    data = json.dumps(given) if isinstance(given, dict) else given
    argument = given if str(given).startswith("hf://") else "-"
    arguments = ["fit", argument, *map(str, flags)]
    return CliRunner(**options).invoke(app, arguments, input=data, catch_exceptions=False)


def answer(given, *flags):
    result = fit(given, *flags, "-o", "json")
    assert result.exit_code in (0, 1), result.stderr
    (found,) = json.loads(result.stdout)["models"]
    assert result.exit_code == (found["verdict"] == "DoesNotFit")
    return found


def error(given, *flags):
    """The one line with which it gives up."""
    result = fit(given, *flags)
    assert (result.exit_code, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    return line


def write_gguf(path, size=0, architecture="llama", words=1000, **keys):
    """SmolLM2's header, followed by a hole up to `size`.

    `__` in a key stands for a dot, and a pair is a value with its GGUF type.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, architecture)
    usual = {"block_count": 30, "context_length": 8192, "embedding_length": 576}
    usual |= {"attention__head_count": 9, "attention__head_count_kv": 3}
    for key, value in (usual | keys).items():
        name = f"{architecture}.{key.replace('__', '.')}"
        if isinstance(value, tuple):
            writer.add_key_value(name, *value)
        else:
            (writer.add_array if isinstance(value, list) else writer.add_uint32)(name, value)
    writer.add_token_list([f"word number {n}" for n in range(words)])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        file.truncate(max(size, path.stat().st_size))
    return path.parent


def write_safetensors(path, size, dtype="BF16"):
    """One tensor of about `size` bytes, which takes no room on the disk."""
    width = {"BF16": 2, "F32": 4}[dtype]
    count = math.ceil(size / width)
    tensor = {"dtype": dtype, "shape": [count], "data_offsets": [0, count * width]}
    header = json.dumps({"weight": tensor}).encode()
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + count * width)
