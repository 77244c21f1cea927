"""A trial refuses what SGLang's real parser does, unless a real start might fare better.

test_commands.py also puts each good command line through the trial.
"""

import pytest

from tests.support.conversion import command_line
from tests.support.manifests import booster, worker
from tests.support.trials import model_pod, pod_with

KEY = "hunter2hunter2"
LAUNCH = ["python3", "-m", "sglang.launch_server", "--model-path", "org/model"]


def both(sglang, config):
    pod = model_pod(booster("m", worker(config=config), type="SGLang"))
    return sglang.answer(command_line(pod["spec"]["containers"][0], {})[3:]), sglang.trial(pod)


@pytest.mark.parametrize(
    ("config", "meant"),
    [
        ({"context-lenght": 4096}, "--context-length"),
        ({"mem-fraction-statik": 0.8}, "--mem-fraction-static"),
        ({"trust-remote-cod3": True}, "--trust-remote-code"),
        ({"api-kye": KEY}, "--api-key"),
        ({"gpu-memory-utilization": 0.9}, None),
        ({"disable-cuda-graph": True}, None),
        ({"trust-remote-code": KEY}, None),
        ({"max": f"-{KEY}"}, None),
    ],
    ids=str,
)
def test_an_unknown_flag(sglang, config, meant):
    answer, trial = both(sglang, config)
    assert "error" in answer
    assert (trial.verdict, trial.diagnosis.cause) == ("Refused", "UnknownFlag"), trial
    assert trial.diagnosis.hint.startswith(f"Did you mean {meant}? " if meant else "Remove ")
    assert KEY not in trial.log


@pytest.mark.parametrize(
    "config",
    [
        {"dtype": "fp4"},
        {"attention-backend": "fastest"},
        {"context-length": "long"},
        {"mem-fraction-static": "90%"},
        {"random-seed": True},
        {"extra-metric-labels": "{"},
    ],
    ids=str,
)
def test_a_bad_value(sglang, config):
    answer, trial = both(sglang, config)
    assert "error" in answer
    assert (trial.verdict, trial.diagnosis.cause) == ("Refused", "InvalidFlagValue"), trial


@pytest.mark.parametrize(
    "config", [{"config": "/from/an/init/container.yaml"}, {"random-seed": "$(INJECTED)"}], ids=str
)
def test_what_a_real_start_may_have_is_not_refused(sglang, config):
    assert both(sglang, config)[1].verdict == "Unknown"


@pytest.mark.parametrize(
    ("arguments", "verdict"),
    [
        (["org/model", "--tp-size", "2"], "Passed"),
        (["--model-path", "org/model", "--context-lenght", "1"], "Refused"),
        (["org/diffusion", "--num-gpus", "2"], "Unknown"),
        (["org/diffusion", "--attention-backend", "fa"], "Unknown"),
        (["org/diffusion", "--model-type", "diffusion"], "Unknown"),
    ],
    ids=str,
)
def test_sglang_serve_may_pick_another_parser(sglang, arguments, verdict):
    trial = sglang.trial(pod_with(command=["sglang", "serve"], args=arguments))
    assert trial.verdict == verdict, trial


@pytest.mark.parametrize(
    ("container", "verdict"),
    [
        ({"command": LAUNCH}, "Passed"),
        ({"image": "lmsysorg/sglang:v1", "args": [*LAUNCH, "--tp_size", "2"]}, "Refused"),
    ],
    ids=["command", "arguments alone"],
)
def test_a_users_own_command_in_a_new_process(sglang, tmp_path, container, verdict):
    trial = sglang.fresh_trial(pod_with(**container), tmp_path)
    assert trial.verdict == verdict, trial
    assert ("did you mean --tp-size?" in trial.log) == (verdict == "Refused")
