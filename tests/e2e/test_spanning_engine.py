"""An engine of two pods starts together and drains together. The engine is a stand-in."""

import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from plainserve.api import kinds
from plainserve_localcluster.processes import wait_until
from real_cluster import images
from real_cluster.client import NODE_IP, kubectl
from tests.e2e.stand_in_images import SCRIPTS
from tests.e2e.test_models import fetch
from tests.support.hub import FaultyHub
from tests.support.manifests import booster

PATIENCE = 150


@pytest.fixture(scope="module")
def booster_flags():
    images.load_plainserve()
    return [f"--helper-image={images.PLAINSERVE}"]


@pytest.fixture
def hub(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(bytes(200_000))
    with FaultyHub(NODE_IP) as running:
        running.publish("org/model", tmp_path)
        yield running


def spanning(hub):
    """Our own image has the Python that the stand-in needs and, unlike llama.cpp's, no curl."""
    mount = {"name": "vllm", "mountPath": "/usr/local/bin/vllm"}
    pod = {
        "volumes": [{"name": "vllm", "hostPath": {"path": str(SCRIPTS / "spanning_vllm")}}],
        "containers": [{"name": "engine", "volumeMounts": [mount]}],
    }
    worker = {"image": images.PLAINSERVE, "pods": 2, "podTemplate": {"spec": pod}}
    return booster("wide", worker, env=[{"name": "HF_ENDPOINT", "value": hub.url}])


def running_steps(pods):
    statuses = (s for pod in pods.values() for s in pod["status"].get("initContainerStatuses", ()))
    return sorted(status["name"] for status in statuses if "running" in status["state"])


def test_no_engine_starts_before_every_download_has_ended(models, hub):
    hub.fail("model.safetensors", times=1, hang=1000)
    model = models.create(spanning(hub))
    one_behind = ["plainserve-wait-for-peers", "wide-model-downloader"]
    model.wait_pods(lambda pods: running_steps(pods) == one_behind, "one pod to wait", PATIENCE)
    hub.heal()
    model.wait_ready(PATIENCE)
    statuses = [s for pod in model.pods().values() for s in pod["status"]["containerStatuses"]]
    assert [status["restartCount"] for status in statuses] == [0, 0]


def test_pods_that_download_or_wait_stop_at_once(models, hub):
    hub.fail("model.safetensors", times=1, hang=1000)
    model = models.create(spanning(hub))
    model.wait_pods(lambda pods: len(set(running_steps(pods))) == 2, "one pod to wait", PATIENCE)
    model.set("backend/replicas", 0)
    assert model.wait_pods(0, "the pods to go, well within their 300 s", seconds=25) == {}


@pytest.mark.parametrize("how", ["scale", "delete"])
def test_a_request_that_has_begun_is_finished(models, hub, how):
    model = models.create(spanning(hub))
    model.wait_ready(PATIENCE)
    serving = model.serving
    url = f"http://{models.get(kinds.SERVICE, 'wide')['spec']['clusterIP']}:8000"
    wait_until(lambda: fetch(f"{url}/health"), "the Service")
    with ThreadPoolExecutor() as pool:
        request = pool.submit(lambda: urllib.request.urlopen(f"{url}/slow", timeout=60).status)
        wait_until(lambda: "running 1" in (fetch(f"{url}/metrics") or ""), "the request to begin")
        if how == "scale":
            model.set("backend/replicas", 0)
        else:
            kubectl("delete", "modelbooster", "wide", "-n", models.namespace)
        assert request.result() == 200
    serving.wait_pods(0, "the pods to go, well within their 300 s")
