"""Times `plainserve fit` on a folder, and counts what it fetches of a model of 100 GB."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import run
from benchmarks.rows import Row
from plainserve_localcluster.services import script
from real_cluster.hub import Commit, File, Handler, Hub

_REPETITIONS = 5
_SHARDS, _TENSORS_IN_A_SHARD, _TENSOR_BYTES = 20, 2500, 2_000_000
# It does not fit, so the search for changes is timed too.
_FIT = ("fit", "hf://org/large", "--gpu", "H100-80GB")
_CONFIG = {
    "num_hidden_layers": 64,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 151936,
    "max_position_embeddings": 262144,
}


def _write_model(folder: Path) -> None:
    """With as many tensors as a mixture of experts has, and holes in place of their bytes."""
    weight_map: dict[str, str] = {}
    for shard in range(1, _SHARDS + 1):
        path = folder / f"model-{shard:05}-of-{_SHARDS:05}.safetensors"
        tensors = {
            f"model.layers.{shard}.mlp.experts.{n}.down_proj.weight": {
                "dtype": "BF16",
                "shape": [_TENSOR_BYTES // 2],
                "data_offsets": [n * _TENSOR_BYTES, (n + 1) * _TENSOR_BYTES],
            }
            for n in range(_TENSORS_IN_A_SHARD)
        }
        weight_map |= dict.fromkeys(tensors, path.name)
        header = json.dumps(tensors).encode()
        with path.open("wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            file.truncate(file.tell() + len(tensors) * _TENSOR_BYTES)
    index = {"metadata": {"total_size": len(weight_map) * _TENSOR_BYTES}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
    (folder / "config.json").write_text(json.dumps(_CONFIG))


def _fetched_bytes(folder: Path) -> int:
    lengths: list[int] = []

    class Counting(Handler):
        def send_head(self, status: int, length: int, headers: dict[str, str]) -> None:
            lengths.append(length if self.command == "GET" else 0)
            super().send_head(status, length, headers)

    # Publishing the folder would hash all of it.
    files = {path.name: File(path, path.stat().st_size, "0" * 64) for path in folder.iterdir()}
    commit = Commit("0" * 40, files)
    with Hub(handler=Counting) as hub:
        hub.repositories["org/large"] = {"main": commit, commit.sha: commit}
        run([script("plainserve"), *_FIT], {"HF_ENDPOINT": hub.url}, exit_code=1)
    return sum(lengths)


def _seconds(folder: Path) -> list[float]:
    command = [script("plainserve"), *_FIT, "--model-dir", folder]
    return [run(command, {}, exit_code=1).seconds for _ in range(_REPETITIONS)]


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory(prefix="plainserve-bench-") as scratch:
        folder = Path(scratch)
        _write_model(folder)
        yield Row("fit: fetched of a model of 100 GB", [_fetched_bytes(folder) / 1e6], 5, " MB")
        yield Row("fit: a folder with the weights", _seconds(folder), 1, " s")
        for shard in folder.glob("*.safetensors"):
            shard.unlink()
        yield Row("fit: a folder with only the index", _seconds(folder), 1, " s")
