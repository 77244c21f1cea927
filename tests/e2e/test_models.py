"""Real containers on a real kubelet and scheduler. The engine and the downloader are stand-ins."""

import itertools
import signal
import urllib.request
from datetime import datetime

import pytest
import yaml

from plainserve.api import kinds
from plainserve_localcluster.processes import wait_until
from real_cluster.client import kubectl
from tests.e2e.stand_in_images import ENGINE
from tests.support.manifests import booster, serving
from tests.support.models import is_ready, uids
from tests.support.status_rules import conditions, words
from tests.support.upstream import upstream

MISSING = "localhost/no-such-engine:1"
PATIENCE = 150


def engine(**fields):
    return {"image": ENGINE} | fields


def behaving(behaviour):
    return [{"name": "STAND_IN", "value": behaviour}]


def fetch(url):
    try:
        with urllib.request.urlopen(url, timeout=2) as response:
            return response.read().decode()
    except OSError:
        return None


def test_a_model_goes_through_real_failures_to_active(models):
    model = models.create(booster("story", engine(image=MISSING), modelURI="hf://org/model"))
    assert (
        f'container "engine" cannot pull image "{MISSING}"'
        in model.wait_reason("ImagePullFailed", seconds=PATIENCE)["message"]
    )

    model.patch({"spec": {"backend": {"modelURI": "hf://org/gated", "workers": [engine()]}}})
    model.wait_reason("DownloaderFailed", "Cannot access gated repo", PATIENCE)

    token = [{"name": "HF_TOKEN", "value": "granted"}]
    small = engine(resources={"limits": {"memory": "32Mi"}})
    model.patch({"spec": {"backend": {"env": token + behaving("eats-memory"), "workers": [small]}}})
    model.wait_reason("OOMKilled", 'container "engine" exited with code 137', PATIENCE)
    row = kubectl("get", "modelbooster", "story", "-n", models.namespace, "--no-headers").split()
    assert row[:4] == ["story", "False", "FailedToLoad", "OOMKilled"]

    model.patch({"spec": {"backend": {"env": token}}})
    assert "lastFailureInfo" not in model.wait_ready(PATIENCE)["status"]["modelStatus"]


def test_a_download_that_leaves_no_model_is_the_downloaders_failure(models):
    model = models.create(booster("empty", engine(), modelURI="hf://org/empty"))
    assert (
        "The download left no model"
        in model.wait_reason("DownloaderFailed", seconds=PATIENCE)["message"]
    )


def test_kthenas_example_gets_its_pod_and_a_true_reason(models):
    model = models.create(
        yaml.safe_load(upstream("examples/booster-Qwen2.5-0.5B-Instruct.yaml").read_text())
    )
    pod = model.wait_pod()

    def judged(pods):
        return conditions(pods["0-leader-0-0"]).get("PodScheduled")

    # It asks for two cores and 4 GiB, and its image is out of the cluster's reach.
    scheduled = judged(model.wait_pods(judged))["status"] == "True"
    active = model.wait_reason(
        *(
            ("ImagePullFailed", "vllm-openai-cpu")
            if scheduled
            else ("PodSchedulingFailed", "Insufficient")
        ),
        PATIENCE,
    )
    assert active["message"].startswith(pod["metadata"]["name"])


def test_the_service_reaches_the_engine_and_a_worker_reaches_its_entry(models):
    config = {"port": 8080, "chat-template": "$(POD_NAME) $$(POD_NAME) $$ `id` '; exit 1"}
    model = models.create(booster("wide", engine(pods=2, config=config)))
    assert model.wait_ready(PATIENCE)["status"]["url"] == f"http://wide.{models.namespace}.svc:8080"

    address = models.get(kinds.SERVICE, "wide")["spec"]["clusterIP"]
    arguments = wait_until(
        lambda: fetch(f"http://{address}:8080/arguments"), "an answer through the Service"
    ).splitlines()
    template = arguments[arguments.index("--chat-template") + 1]
    assert template == "wide-b-0-leader-0-0 $(POD_NAME) $$ `id` '; exit 1"

    worker = ("-n", models.namespace, "wide-b-0-leader-0-1", "-c", "b-vllm-worker")
    reached = f"rank 1 reached wide-b-0-leader-0-0.{models.namespace}"
    wait_until(
        lambda: reached in kubectl("logs", *worker), "the worker to reach its entry pod", PATIENCE
    )
    assert kubectl("exec", *worker, "--", "wget", "-qO-", f"{model.status['url']}/health") == "ok\n"


def test_an_unguarded_rollout_to_a_bad_image_stalls_says_why_and_heals_on_revert(models):
    unguarded = {"trial": False, "autoRollback": False}
    model = models.create(booster("rolled", engine(), replicas=2, rolloutStrategy=unguarded))
    model.wait_ready(PATIENCE)
    kept = uids(model.pods())["0-leader-0-0"]
    model.set("backend/workers/0/image", MISSING)
    active = model.wait_reason("ImagePullFailed", "1 of 2 groups", PATIENCE)
    updating = conditions(
        model.serving.wait(
            lambda obj: words(conditions(obj)["Available"]) == words(active), "the reason"
        )
    )["UpdateInProgress"]
    assert (updating["status"], words(updating)) == ("True", words(active))
    assert model.status["modelStatus"]["states"] == {
        "activeModelState": "Loaded",
        "targetModelState": "FailedToLoad",
    }

    model.set("backend/workers/0/image", ENGINE)
    model.wait_ready(PATIENCE)
    assert uids(model.pods())["0-leader-0-0"] == kept
    assert all(map(is_ready, model.pods().values()))


def scripted(script, **container):
    probe = {"exec": {"command": ["test", "-f", "/tmp/loaded"]}}
    fields = {
        "name": "engine",
        "image": ENGINE,
        "command": ["sh", "-c", script],
        "readinessProbe": probe,
    }
    return {
        "spec": {
            "terminationGracePeriodSeconds": 1,
            "containers": [
                fields | {"terminationMessagePolicy": "FallbackToLogsOnError"} | container
            ],
        }
    }


def test_a_crashing_worker_has_its_group_recreated_with_growing_delays(models, services):
    role = {
        "name": "leader",
        "workerReplicas": 1,
        "entryTemplate": scripted("sleep 86400"),
        "workerTemplate": scripted("echo RuntimeError: NCCL peer went away; exit 3"),
    }
    model = models.create(serving("looping", role, recoveryPolicy="ServingGroupRecreate"))
    shown = model.wait_reason("ContainerCrashed", "looping-0-leader-0-1: ", PATIENCE)
    since = model.get()

    def births():
        added = (
            event["object"]["metadata"] for event in model.pod_events() if event["type"] == "ADDED"
        )
        return [
            datetime.fromisoformat(pod["creationTimestamp"])
            for pod in added
            if pod["name"].endswith("-0")
        ]

    wait_until(lambda: len(births()) >= 3, "two recreations", PATIENCE)
    services.serving.stop(signal.SIGKILL)
    services.serving.start()
    times = wait_until(lambda: len(found := births()) >= 5 and found, "four recreations", PATIENCE)
    gaps = [(later - earlier).total_seconds() for earlier, later in itertools.pairwise(times[1:])]
    assert all(gap >= least for gap, least in zip(gaps, (10, 20, 40), strict=True)), gaps
    assert model.shown(since) == [words(shown)]


@pytest.mark.parametrize("code", [1, 0])
def test_the_root_cause_comes_from_the_log_and_outlives_the_pod(models, code):
    model = models.create(booster("deep", engine(), env=behaving(f"gpu-out-of-memory-exit-{code}")))
    active = model.wait_reason(
        "ContainerCrashed",
        f"exited with code {code}: torch.OutOfMemoryError: CUDA out of memory",
        PATIENCE,
    )
    since, pod = model.get(), model.wait_pod()
    info = since["status"]["modelStatus"]["lastFailureInfo"]
    assert (info["cause"], info["hint"] in active["message"]) == ("GpuOutOfMemory", True)
    state = pod["status"]["containerStatuses"][0]
    assert "CUDA" not in str(state), "the kubelet's own copy of the log must not have the cause"

    models.delete(kinds.POD, pod["metadata"]["name"])
    model.wait_pod(replacing=pod, seconds=PATIENCE)

    def crashed_again(pods):
        return any(
            c["restartCount"] > 1
            for c in pods["0-leader-0-0"]["status"].get("containerStatuses", [])
        )

    model.wait_pods(crashed_again, "the replacement to crash", PATIENCE)
    assert model.shown(since) == [words(active)]
