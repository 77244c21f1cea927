"""Fetches SmolLM2-135M-Instruct (Apache-2.0), and writes it as a GGUF file for llama.cpp.

    python -m real_cluster.smollm FOLDER

FOLDER gets `safetensors/`, as on the hub, and `gguf/`. Both are kept for the next run.
"""

import json
import subprocess
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from safetensors.numpy import load_file

from plainserve.api.meta import Json
from plainserve_localcluster.services import script

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _describe_model(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_name("SmolLM2-135M-Instruct")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _describe_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    control, normal = gguf.TokenType.CONTROL, gguf.TokenType.NORMAL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([control if i in special else normal for i in range(len(vocabulary))])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)


def convert(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    _describe_model(writer, config)
    _describe_tokenizer(writer, source)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in load_file(source / "model.safetensors").items():
        # llama.cpp rotates adjacent pairs of a head, where transformers rotates its two halves.
        if heads := rotated.get(name.split(".")[-2]):
            halves = weights.reshape(heads, 2, -1, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        # On a CPU, eight bits give four times as many tokens a second as F16.
        types = gguf.GGMLQuantizationType
        precision = types.Q8_0 if weights.ndim > 1 else types.F32
        quantised = gguf.quants.quantize(weights.astype(np.float32), precision)
        writer.add_tensor(str(names.get_name(name, (".weight",))), quantised, raw_dtype=precision)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    folder = Path(sys.argv[1])
    source, target = folder / "safetensors", folder / "gguf/SmolLM2-135M-Instruct-Q8_0.gguf"
    download = [
        script("plainserve-download"),
        f"--source=hf://{REPOSITORY}",
        f"--output-dir={source}",
    ]
    if code := subprocess.run(download, check=False).returncode:
        sys.exit(code)
    if not target.exists():
        target.parent.mkdir(exist_ok=True)
        convert(source, folder / "unfinished.gguf")
        (folder / "unfinished.gguf").rename(target)


if __name__ == "__main__":
    main()
