"""A trial's check of the command line, against the real llama-server. It needs no cluster."""

import os

import pytest

from tests.support.manifests import booster, worker
from tests.support.trials import model_pod, pod_with, try_it

KEY = "hunter2hunter2"


def ask(pod, **env):
    return try_it(pod, PATH=f"{os.environ['LLAMA_BIN']}:{os.defpath}", **env)


def with_config(config, **env):
    return ask(model_pod(booster("m", worker(config=config), type="LlamaCpp")), **env)


@pytest.mark.parametrize(
    "config",
    [{}, {"c": 512, "flash-attn": True, "jinja": False, "api-key": ["-a", "b"], "r": ["", "a b"]}],
    ids=str,
)
def test_good_flags_pass(config):
    assert with_config(config) == ("Passed", "")


@pytest.mark.parametrize(
    ("config", "meant"),
    [
        ({"ctx-sise": 512}, "--ctx-size"),
        ({"ctxsize": 512}, "--ctx-size"),
        ({"thraeds": 1}, "--threads"),
        ({"n-gpu-layer": 1}, "--n-gpu-layers"),
        ({"api-kye": KEY}, "--api-key"),
        ({"device": "CUDA0", "chat-template-file": "/not/yet", "top-kk": 1}, "--top-k"),
        ({"max-model-len": 512}, None),
        ({"mlock": KEY}, None),
    ],
    ids=str,
)
def test_an_unknown_flag_is_refused_with_the_nearest(config, meant):
    outcome = with_config(config)
    assert (outcome.verdict, outcome.diagnosis.cause) == ("Refused", "UnknownFlag")
    assert outcome.diagnosis.hint.startswith(f"Did you mean {meant}? " if meant else "Remove ")
    assert KEY not in outcome.log


@pytest.mark.parametrize(
    ("config", "env"),
    [
        ({"ctx-size": "large"}, {}),
        ({"threads": True}, {}),
        ({"cache-type-k": "fp8"}, {}),
        ({"flash-attn": "maybe"}, {}),
        ({"pooling": "x"}, {}),
        ({"draft-max": 4}, {}),
        ({"chat-template-kwargs": "{"}, {}),
        ({}, {"LLAMA_ARG_CTX_SIZE": "large"}),
    ],
    ids=str,
)
def test_a_bad_value_is_refused(config, env):
    outcome = with_config(config, **env)
    assert (outcome.verdict, outcome.diagnosis.cause) == ("Refused", "InvalidFlagValue")


@pytest.mark.parametrize(
    ("config", "env"),
    [
        ({"device": "CUDA0"}, {}),
        ({"override-tensor": "exps=CUDA0"}, {}),
        ({"api-key-file": "/not/yet"}, {}),
        ({"slot-save-path": "/not/yet"}, {}),
        ({"ctx-size": "$(INJECTED)"}, {}),
        ({}, {"LLAMA_ARG_DEVICE": "CUDA0"}),
    ],
    ids=str,
)
def test_what_a_real_start_may_have_is_left_open(config, env):
    assert with_config(config, **env).verdict == "Unknown"


def test_a_users_own_command_neither_starts_nor_empties_its_log(tmp_path):
    log = tmp_path / "log"
    log.write_text("of the pod that serves")
    pod = pod_with(command=["llama-server", "--log-file", str(log), "--alias"])
    assert ask(pod, LLAMA_LOG_FILE=str(log)).verdict == "Passed"
    assert log.read_text() == "of the pod that serves"
