"""A trial refuses what vLLM's real parser does, unless a real start might fare better.

test_commands.py also puts each good command line through the trial.
"""

import pytest

from tests.support.conversion import command_line
from tests.support.manifests import booster, worker
from tests.support.trials import model_pod, pod_with

KEY = "hunter2hunter2"


def both(vllm, config):
    pod = model_pod(booster("m", worker(config=config)))
    return vllm.answer(command_line(pod["spec"]["containers"][0], {})[1:]), vllm.trial(pod)


@pytest.mark.parametrize(
    ("config", "meant"),
    [
        ({"max-modle-len": 4096}, "--max-model-len"),
        ({"tensor_paralel_size": 1}, "--tensor-parallel-size"),
        ({"gpu-memory-utilisation": 0.9}, "--gpu-memory-utilization"),
        ({"enforce-eagre": True}, "--enforce-eager"),
        ({"api-kye": KEY}, "--api-key"),
        ({"api-kye": f"-{KEY}"}, "--api-key"),
        ({"ctx-size": 4096}, None),
        ({"enforce-eager": KEY}, None),
        ({"max": f"-{KEY}"}, None),
    ],
    ids=str,
)
def test_an_unknown_flag(vllm, config, meant):
    answer, trial = both(vllm, config)
    assert "error" in answer
    assert (trial.verdict, trial.diagnosis.cause) == ("Refused", "UnknownFlag"), trial
    assert trial.diagnosis.hint.startswith(f"Did you mean {meant}? " if meant else "Remove ")
    assert KEY not in trial.log


@pytest.mark.parametrize(
    "config",
    [
        {"dtype": "fp4"},
        {"max-model-len": "long"},
        {"max-num-seqs": 1.5},
        {"gpu-memory-utilization": "90%"},
        {"seed": True},
        {"hf-overrides": "{not json}"},
        {"compilation-config": "{"},
        {"compilation-config": {"no_such_key": 1}},
        {"enable-auto-tool-choice": True},
    ],
    ids=str,
)
def test_a_bad_value(vllm, config):
    answer, trial = both(vllm, config)
    assert "error" in answer
    assert (trial.verdict, trial.diagnosis.cause) == ("Refused", "InvalidFlagValue"), trial


@pytest.mark.parametrize(
    "config",
    [
        {"mm-processor-device": "cuda"},
        {"config": "/from/an/init/container.yaml"},
        {"chat-template": "/plainserve-model/org/model/template.jinja"},
        {"max-num-seqs": "$(INJECTED)"},
    ],
    ids=str,
)
def test_what_a_real_start_may_have_is_not_refused(vllm, config):
    answer, trial = both(vllm, config)
    assert "error" in answer
    assert trial.verdict != "Refused", trial


@pytest.mark.parametrize(
    ("container", "verdict"),
    [
        ({"command": ["vllm", "serve", "org/model", "--seed", "1"]}, "Passed"),
        ({"image": "vllm/vllm-openai:v1", "args": ["--model", "org/model", "--sede=1"]}, "Refused"),
        ({"command": ["python3", "-m", "vllm.entrypoints.openai.api_server", "--sede"]}, "Refused"),
        ({"command": ["sh", "-c", "exec vllm serve org/model \\\n --seed $SEED"]}, "Passed"),
    ],
    ids=["serve", "arguments alone", "module", "shell"],
)
def test_a_users_own_command_in_a_new_process(vllm, tmp_path, container, verdict):
    trial = vllm.fresh_trial(pod_with(**container), tmp_path, SEED="1")
    assert trial.verdict == verdict, trial
    assert ("did you mean --seed?" in trial.log) == (verdict == "Refused")
