"""vLLM's real parser takes the generated commands, and reads the values that the user wrote."""

import json

import pytest

from tests.support.conversion import EXAMPLES, command_line, convert, model_path, models_in, roles
from tests.support.engine_parser import VARIABLES, holds
from tests.support.manifests import booster, worker
from tests.support.trials import pod_of
from tests.support.upstream import upstream


def parse(vllm, template):
    line = command_line(template["spec"]["containers"][0], VARIABLES)
    answer = vllm.answer(line[line.index("vllm") + 1 :])
    assert "error" not in answer, (line, answer)
    trial = vllm.trial(pod_of(template))
    assert trial.verdict == "Passed", (line, trial)
    return answer["values"]


def parse_config(vllm, config):
    (role,) = roles(booster("m", worker(config=config)))
    return parse(vllm, role["entryTemplate"])


def as_parsed(name, written):
    if name == "served-model-name":
        return [written]
    if name == "kv-transfer-config" and isinstance(written, str):
        return json.loads(written)
    return True if written == "" else written


def check_example(vllm, file):
    (manifest,) = models_in(file)
    served_name = convert(manifest).server["spec"]["model"]
    for written, role in zip(manifest["spec"]["backend"]["workers"], roles(manifest), strict=True):
        for template in filter(None, map(role.get, ("entryTemplate", "workerTemplate"))):
            parsed = parse(vllm, template)
            assert parsed["model_tag"] == model_path(manifest)
            assert parsed["served_model_name"] == [served_name]
            for name, value in written.get("config", {}).items():
                assert holds(parsed[name.replace("-", "_")], as_parsed(name, value)), name


FOR_VLLM = [file for file in sorted(EXAMPLES.glob("*.yaml")) if "type: vLLM" in file.read_text()]


@pytest.mark.parametrize("file", FOR_VLLM, ids=lambda file: file.stem)
def test_our_example(vllm, file):
    check_example(vllm, file)


def test_kthenas_examples(vllm):
    files = sorted(upstream("examples").glob("booster-*"))
    assert files
    for file in files:
        check_example(vllm, file)


@pytest.mark.parametrize("arguments", [["--enforce-eager", "true"], ["--seed", "1e+06"]])
def test_the_parser_refuses_what_a_careless_conversion_writes(vllm, arguments):
    assert "error" in vllm.answer(["serve", "/model", *arguments])


TEMPLATE = "{{ m['role'] }} $(HOME) $$ `id`; \"x\"\n--a_b"
VALUES = [
    ({"enforce-eager": True}, {"enforce_eager": True}),
    ({"enforce-eager": ""}, {"enforce_eager": True}),
    ({"enforce-eager": "True"}, {"enforce_eager": True}),
    ({"enable-prefix-caching": False}, {"enable_prefix_caching": False}),
    ({"enable-prefix-caching": "false"}, {"enable_prefix_caching": False}),
    ({"no-enable-prefix-caching": True}, {"enable_prefix_caching": False}),
    ({"max-num-batched-tokens": 1e6}, {"max_num_batched_tokens": 1_000_000}),
    ({"kv-cache-memory-bytes": 80 * 2**30}, {"kv_cache_memory_bytes": 80 * 2**30}),
    ({"max-model-len": "32k"}, {"max_model_len": 32_000}),
    ({"max-model-len": -1}, {"max_model_len": -1}),
    ({"seed": 0}, {"seed": 0}),
    ({"cpu-offload-gb": 1e-7}, {"cpu_offload_gb": 1e-7}),
    ({"max_model_len": 4096, "--dtype": "half"}, {"max_model_len": 4096, "dtype": "half"}),
    ({"dtype": None}, {"dtype": "auto"}),
    ({"served-model-name": ["a", "b c"]}, {"served_model_name": ["a", "b c"]}),
    ({"served-model-name": True}, {"served_model_name": ["true"]}),
    ({"api-key": "-a_b"}, {"api_key": ["-a_b"]}),
    ({"revision": "false"}, {"revision": "false"}),
    ({"chat-template": TEMPLATE.replace("$(", "$$(")}, {"chat_template": TEMPLATE}),
    ({"cudagraph-capture-sizes": [1, 2, 4]}, {"cudagraph_capture_sizes": [1, 2, 4]}),
    ({"allowed-origins": ["https://a.example"]}, {"allowed_origins": ["https://a.example"]}),
    ({"middleware": ["a.B", "c.D"]}, {"middleware": ["a.B", "c.D"]}),
    ({"device-ids": [0, 1]}, {"device_ids": [0, 1]}),
    (
        {"disable-access-log-for-endpoints": ["/health", "/metrics"]},
        {"disable_access_log_for_endpoints": "/health,/metrics"},
    ),
    (
        {"lora-modules": ["a=/a", {"name": "b", "path": "/b"}]},
        {"lora_modules": [{"name": "a", "path": "/a"}, {"name": "b", "path": "/b"}]},
    ),
    (
        {"hf-overrides": {"a_b": {"c": [1e6, None]}}},
        {"hf_overrides": {"a_b": {"c": [10**6, None]}}},
    ),
    ({"limit-mm-per-prompt": '{"image": 2}'}, {"limit_mm_per_prompt": {"image": 2}}),
    (
        {"hf_overrides.a_b": False, "hf-overrides.c.d": [1, 2], "hf-overrides.e": -0.5},
        {"hf_overrides": {"a_b": False, "c": {"d": [1, 2]}, "e": -0.5}},
    ),
    ({"model": "/elsewhere", "port": "9000"}, {"model_tag": "/elsewhere", "port": 9000}),
]


@pytest.mark.parametrize(("config", "wanted"), VALUES, ids=[str(c)[:50] for c, _ in VALUES])
def test_each_kind_of_value(vllm, config, wanted):
    parsed = parse_config(vllm, config)
    assert holds(parsed, wanted), {name: parsed[name] for name in wanted}


@pytest.mark.parametrize("value", [True, False])
def test_every_switch_goes_both_ways(vllm, value):
    switches = [f for f in vllm.flags if f["nargs"] == 0 and f["dest"] != "help"]
    assert len(switches) > 50
    wrong = []
    for flag in switches:
        # Alone, some switches fail the later checks, which want a second flag beside them.
        name = flag["dest"].replace("_", "-")
        (role,) = roles(booster("m", worker(config={name: value})))
        line = command_line(role["entryTemplate"]["spec"]["containers"][0], {})
        answer = vllm.answer(line[1:], validate=False)
        if answer.get("values", {}).get(flag["dest"]) is not value:
            wrong.append((name, answer.get("error")))
        trial = vllm.trial(pod_of(role["entryTemplate"]))
        if (trial.verdict == "Passed") == ("error" in vllm.answer(line[1:])):
            wrong.append((name, trial))
    assert wrong == []


def test_the_pods_of_one_engine_find_each_other(vllm):
    (role,) = roles(booster("m", worker(pods=3, config={"api-server-count": 2})))
    shared = {"nnodes": 3, "pipeline_parallel_size": 3, "master_addr": "entry.ns"}
    entry, other = parse(vllm, role["entryTemplate"]), parse(vllm, role["workerTemplate"])
    assert holds(entry, shared | {"node_rank": 0, "headless": False, "api_server_count": 2})
    assert holds(other, shared | {"node_rank": 1, "headless": True, "api_server_count": None})


def test_the_head_of_a_ray_cluster(vllm):
    (role,) = roles(booster("m", worker(pods=2, config={"distributed-executor-backend": "ray"})))
    wanted = {"distributed_executor_backend": "ray", "nnodes": 1, "pipeline_parallel_size": 2}
    assert holds(parse(vllm, role["entryTemplate"]), wanted)
