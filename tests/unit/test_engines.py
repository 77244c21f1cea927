"""The command, probes and variables that each engine gets."""

import pytest

from plainserve.api.schema import booster as schema
from plainserve_booster.conversion.model import Images
from plainserve_booster.engines import ENGINES
from tests.support.conversion import WITH_SIDECAR, convert, roles
from tests.support.manifests import booster, disaggregated, worker


def manifest(backend_type, **fields):
    return booster("m", worker(**fields), type=backend_type, modelURI="file:///w")


def engine(backend_type, template="entryTemplate", **fields):
    return roles(manifest(backend_type, **fields))[0][template]["spec"]["containers"][0]


def variables(container):
    return {item["name"]: item.get("value") or item["valueFrom"] for item in container["env"]}


def test_the_crd_takes_exactly_the_engines_that_there_are():
    assert set(ENGINES) == {*schema.SERVER_BACKENDS, "vLLMDisaggregated"}


def test_vllm_may_load_for_as_long_as_its_probe_allows():
    container = engine("vLLM")
    probe, env = container["startupProbe"], variables(container)
    assert (
        int(env["VLLM_ENGINE_READY_TIMEOUT_S"])
        == probe["periodSeconds"] * probe["failureThreshold"]
    )
    assert "VLLM_USE_V1" not in env


def test_nixl_tells_its_peer_the_pods_address():
    for role in roles(disaggregated("m")):
        env = variables(role["entryTemplate"]["spec"]["containers"][0])
        assert env["VLLM_NIXL_SIDE_CHANNEL_HOST"] == {"fieldRef": {"fieldPath": "status.podIP"}}


def test_sglang_listens_for_the_service_and_has_its_metrics():
    container = engine("SGLang", config={"tp_size": 2, "disable-radix-cache": False})
    assert " ".join(container["command"] + container["args"]) == (
        "python3 -m sglang.launch_server --model-path /w --enable-metrics --host 0.0.0.0 "
        "--port 8000 --served-model-name m --tp-size 2"
    )
    assert convert(manifest("SGLang")).server["spec"]["inferenceEngine"] == "SGLang"
    assert not [name for name in variables(container) if name.startswith(("VLLM", "REDIS"))]


def test_sglang_spans_pods_with_its_own_launcher():
    shared = "--nnodes 2 --dist-init-addr $(ENTRY_ADDRESS):29500 --node-rank"
    entry, other = (engine("SGLang", t, pods=2) for t in ("entryTemplate", "workerTemplate"))
    assert " ".join(entry["args"]).endswith(f"--pp-size 2 --served-model-name m {shared} 0")
    assert " ".join(other["args"]).endswith(f"{shared} $(WORKER_INDEX)")
    assert (other["name"], "readinessProbe" in other) == ("b-sglang-worker", False)
    assert "--pp-size" not in engine("SGLang", pods=2, config={"tensor-parallel-size": 2})["args"]


@pytest.mark.parametrize(
    ("config", "arguments"),
    [
        ({"ctx_size": 1e3}, "--ctx-size 1000"),
        ({"ngl": -1}, "-ngl -1"),
        ({"flash-attn": True}, "--flash-attn on"),
        ({"jinja": False}, "--no-jinja"),
        ({"no-mmap": False}, "--mmap"),
        ({"mlock": False}, ""),
        ({"tensor-split": [3, 1]}, "--tensor-split 3,1"),
        ({"mmproj": "mmproj-F16.gguf"}, "--mmproj /w/mmproj-F16.gguf"),
    ],
)
def test_llama_cpp_gets_flags_in_its_own_forms(config, arguments):
    ours = ["--alias", "m", "--host", "0.0.0.0", "--metrics", "--port", "8000"]
    assert [
        a for a in engine("LlamaCpp", config=config)["args"] if a not in ours
    ] == arguments.split()


def test_llama_cpps_own_flags_set_its_name_and_its_endpoint():
    config = {"alias": "a,b", "port": 1, "ssl-cert-file": "/c", "api-prefix": "/p"}
    children = convert(manifest("LlamaCpp", config=config))
    assert (children.url, children.server["spec"]["model"]) == ("https://m.ns.svc:1", "a")
    probe = engine("LlamaCpp", config=config)["readinessProbe"]["httpGet"]
    assert probe == {"path": "/p/health", "port": 1, "scheme": "HTTPS"}


def test_llama_cpp_gets_no_sidecar_that_could_not_read_it():
    patch = {"spec": {"containers": [{"name": "runtime", "workingDir": "/"}]}}
    (role,) = roles(manifest("LlamaCpp", podTemplate=patch), WITH_SIDECAR)
    assert [c["name"] for c in role["entryTemplate"]["spec"]["containers"]] == ["engine"]


@pytest.mark.parametrize("backend_type", schema.SERVER_BACKENDS)
def test_engines_listen_on_ipv6_where_pods_have_it_first(backend_type):
    (role,) = roles(manifest(backend_type), Images(ipv6=True))
    arguments = role["entryTemplate"]["spec"]["containers"][0]["args"]
    assert arguments[arguments.index("--host") + 1] == "::"
