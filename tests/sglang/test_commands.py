"""SGLang's real parser takes the generated commands, and reads the values that the user wrote."""

import pytest

from tests.support.conversion import EXAMPLES, command_line, model_path, models_in, roles
from tests.support.engine_parser import VARIABLES, holds
from tests.support.manifests import booster, worker
from tests.support.trials import pod_of


def parse(sglang, template):
    line = command_line(template["spec"]["containers"][0], VARIABLES)
    assert line[:3] == ["python3", "-m", "sglang.launch_server"]
    answer = sglang.answer(line[3:])
    assert "error" not in answer, (line, answer)
    trial = sglang.trial(pod_of(template))
    assert trial.verdict == "Passed", (line, trial)
    return answer["values"]


def parse_config(sglang, config):
    (role,) = roles(booster("m", worker(config=config), type="SGLang"))
    return parse(sglang, role["entryTemplate"])


def test_our_example(sglang):
    (manifest,) = models_in(EXAMPLES / "sglang.yaml")
    template = roles(manifest)[0]["entryTemplate"]
    ours = {"host": "0.0.0.0", "port": 8000, "enable_metrics": True, "served_model_name": "qwen"}
    written = {"tp_size": 2, "context_length": 16384, "mem_fraction_static": 0.85}
    folder = {"model_path": model_path(manifest)}
    assert holds(parse(sglang, template), ours | written | folder)


@pytest.mark.parametrize("arguments", [["--enable-metrics", "true"], ["--no-enable-metrics"]])
def test_the_parser_refuses_what_a_careless_conversion_writes(sglang, arguments):
    assert "error" in sglang.answer(["--model-path", "/model", *arguments])


VALUES = [
    ({"trust-remote-code": "True"}, {"trust_remote_code": True}),
    ({"enable-metrics": False}, {"enable_metrics": False}),
    ({"max_total_tokens": 1e6}, {"max_total_tokens": 1_000_000}),
    ({"chunked-prefill-size": -1}, {"chunked_prefill_size": -1}),
    ({"tensor-parallel-size": 2}, {"tp_size": 2}),
    ({"served-model-name": True}, {"served_model_name": "true"}),
    ({"served-model-name": ["a"]}, {"served_model_name": "a"}),
    ({"api-key": "-a_b"}, {"api_key": "-a_b"}),
    ({"chat-template": "$$(HOME) $$ `id`"}, {"chat_template": "$(HOME) $$ `id`"}),
    ({"cuda-graph-bs-decode": [1, 2]}, {"cuda_graph_bs_decode": [1, 2]}),
    ({"lora-paths": ["a=/a", "b=/b"]}, {"lora_paths": ["a=/a", "b=/b"]}),
    ({"extra-metric-labels": {"a": "b"}}, {"extra_metric_labels": {"a": "b"}}),
    ({"json-model-override-args": {"a": 1}}, {"json_model_override_args": '{"a":1}'}),
    ({"model": "/elsewhere", "port": "9000"}, {"model_path": "/elsewhere", "port": 9000}),
]


@pytest.mark.parametrize(("config", "wanted"), VALUES, ids=[str(c)[:50] for c, _ in VALUES])
def test_each_kind_of_value(sglang, config, wanted):
    parsed = parse_config(sglang, config)
    assert holds(parsed, wanted), {name: parsed[name] for name in wanted}


@pytest.mark.parametrize("value", [True, False])
def test_every_switch_goes_both_ways(sglang, value):
    actions = ("_StoreTrueAction", "BooleanOptionalAction")
    switches = [flag for flag in sglang.flags if flag["action"] in actions]
    assert len(switches) > 100
    for flag in switches:
        parsed = parse_config(sglang, {flag["name"]: value})[flag["dest"]]
        is_unset = parsed is None and flag["action"] == "_StoreTrueAction"
        assert parsed is value or (is_unset and not value), flag


def test_every_flag_that_takes_a_json_list_gets_one(sglang):
    flags = [flag for flag in sglang.flags if flag["type"] == "json_list_type"]
    assert flags
    for flag in flags:
        assert parse_config(sglang, {flag["name"]: [1, "a"]})[flag["dest"]] == [1, "a"]


def test_the_pods_of_one_engine_find_each_other(sglang):
    (role,) = roles(booster("m", worker(pods=3), type="SGLang"))
    shared = {"nnodes": 3, "pp_size": 3, "dist_init_addr": "entry.ns:29500"}
    assert holds(parse(sglang, role["entryTemplate"]), shared | {"node_rank": 0})
    assert holds(parse(sglang, role["workerTemplate"]), shared | {"node_rank": 1})
