"""Verdicts for llama.cpp. tests/e2e/test_fit.py compares its cache with the real one."""

import gguf
import pytest

from tests.support.fitting import answer, error, model, write_gguf

MIB, GIB = 2**20, 2**30


def llama(config=None, gpus=0, **fields):
    return model(config, engine="LlamaCpp", gpus=gpus, **fields)


@pytest.fixture
def folder(tmp_path):
    return write_gguf(tmp_path / "model.gguf", 1000 * MIB)


@pytest.mark.parametrize("kind", gguf.GGUFReader.gguf_scalar_to_np)
def test_each_type_of_number_reads_as_the_formats_own_writer_wrote_it(tmp_path, kind):
    is_bool = kind is gguf.GGUFValueType.BOOL
    keys = {"attention__causal": (True, kind)} if is_bool else {"block_count": (100, kind)}
    write_gguf(tmp_path / "m.gguf", **keys)
    found = answer(llama(memory="4Gi"), "--model-dir", tmp_path)
    assert found["memory"]["kvCacheBytes"] == (30 if is_bool else 100) * 8192 * 768


def test_the_header_gives_the_sliding_layers_and_the_size_of_the_vocabulary(tmp_path):
    sliding = {"attention__sliding_window": 512, "attention__sliding_window_pattern": [True, False]}
    write_gguf(tmp_path / "m.gguf", words=1234, **sliding)
    memory = answer(llama(memory="1Gi"), "--model-dir", tmp_path)["memory"]
    assert memory["kvCacheBytes"] == (29 * 8192 + 4 * 512 + 512) * 768
    assert memory["overheadBytes"] == 100 * MIB + 512 * 4 * (1234 + 3 * 576)


@pytest.mark.parametrize(
    ("memory", "verdict"),
    [("2Gi", "Fits"), ("1200Mi", "Tight"), ("1100Mi", "DoesNotFit"), ("", "Unknown")],
)
def test_the_memory_limit(folder, memory, verdict):
    found = answer(llama(memory=memory), "--model-dir", folder)
    assert (found["verdict"], found["kvCacheTokens"], found["gpu"]) == (verdict, 8192, "")
    assert found["memory"]["kvCacheBytes"] == 180 * MIB


def test_the_changes_for_a_limit_that_is_too_low(folder):
    found = answer(llama({"c": 8192}, memory="1320Mi"), "--model-dir", folder)
    assert [change["fields"] for change in found["changes"]] == [
        {"config": {"c": 4096}},
        {"config": {"cache-type-k": "q8_0", "cache-type-v": "q8_0"}},
        {"resources": {"limits": {"memory": "1536Mi"}}},
    ]


def test_a_context_above_the_models(folder):
    found = answer(llama({"ctx-size": 16384}, memory="4Gi"), "--model-dir", folder)
    assert (found["verdict"], found["contextTokens"]) == ("Tight", 8192)
    assert "above the model's context of 8,192" in found["reasons"][0]
    shared = llama({"ctx-size": 16384, "parallel": 2}, memory="4Gi")
    assert answer(shared, "--model-dir", folder)["verdict"] == "Fits"


def test_sliding_layers_keep_a_window_for_each_slot(tmp_path):
    write_gguf(tmp_path / "m.gguf", architecture="gemma3", attention__sliding_window=512)
    found = answer(llama(memory="1Gi"), "--model-dir", tmp_path)
    assert found["memory"]["kvCacheBytes"] == (5 * 8192 + 25 * (4 * 512 + 512)) * 768


def test_a_state_space_model_is_unknown(tmp_path):
    write_gguf(tmp_path / "m.gguf", ssm__state_size=16)
    found = answer(llama(memory="1Gi"), "--model-dir", tmp_path)
    assert found["verdict"] == "Unknown"
    assert "llama.ssm.state_size" in found["reasons"][0]


@pytest.mark.parametrize(
    ("config", "gpus", "memory", "verdict"),
    [
        ({}, 2, "4Gi", "Fits"),
        ({}, 1, "32Gi", "Tight"),
        ({}, 1, "4Gi", "DoesNotFit"),
        ({"ngl": 99}, 1, "32Gi", "DoesNotFit"),
        ({"ngl": 15}, 1, "32Gi", "Fits"),
        ({"cpu-moe": True}, 1, "32Gi", "Unknown"),
    ],
)
def test_what_the_gpus_cannot_hold_goes_to_the_host(tmp_path, config, gpus, memory, verdict):
    write_gguf(tmp_path / "m.gguf", 30 * GIB)
    found = answer(llama(config, gpus, memory=memory), "--gpu", "L4", "--model-dir", tmp_path)
    assert found["verdict"] == verdict


def test_model_files_choose_one_model_with_all_its_parts(tmp_path):
    for name in ("q4-00001-of-00002", "q4-00002-of-00002", "q8", "mmproj-q4"):
        write_gguf(tmp_path / f"{name}.gguf", GIB)
    assert "choose one with modelFiles" in error(llama(), "--model-dir", tmp_path)
    chosen = answer(llama(modelFiles=["*q4*"]), "--model-dir", tmp_path)
    by_flag = answer(llama({"model": "q8.gguf"}), "--model-dir", tmp_path)
    assert [found["memory"]["weightsBytes"] for found in (chosen, by_flag)] == [2 * GIB, GIB]


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda data: b"version https://git-lfs", "is not a GGUF file"),
        (lambda data: data[:100], "ends within its header"),
        (lambda data: data[:4] + b"\x09" + data[5:], "has GGUF version 9"),
        (lambda data: data[:24] + b"\xff" * 8 + data[32:], "has a damaged header"),
    ],
)
def test_a_damaged_file(tmp_path, damage, problem):
    file = write_gguf(tmp_path / "m.gguf") / "m.gguf"
    file.write_bytes(damage(file.read_bytes()))
    assert f"m.gguf {problem}" in error(llama(), "--model-dir", tmp_path)


def test_a_gpu_from_a_resource_claim_counts(folder):
    manifest = llama()
    manifest["spec"]["backend"]["workers"][0] |= {
        "resources": {"claims": [{"name": "gpu"}]},
        "podTemplate": {"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimName": "c"}]}},
    }
    found = answer(manifest, "--model-dir", folder, "--gpu", "L4")
    assert (found["verdict"], found["gpus"]) == ("Fits", 1)
