"""An engine's backlog reaches both kinds and `why`, costs no write while it lasts, and clears."""

import pytest

from plainserve_localcluster.processes import wait_until
from tests.support import asking
from tests.support.engine_metrics import engine_metrics
from tests.support.manifests import booster, worker
from tests.support.models import main_condition
from tests.support.stack import running_stack

BUSY = 'vllm:num_requests_waiting{model_name="private"} 12\nvllm:kv_cache_usage_perc 0.97\n'
IDLE = "vllm:num_requests_waiting 0\n"


@pytest.fixture(scope="module")
def stack(plane, tmp_path_factory):
    """Simulated pods have no IP, so the only one that is read is the one that gets 127.0.0.1."""
    flags = ["--read-queues", "--overload-seconds=1"]
    with running_stack(plane, tmp_path_factory.mktemp("services"), extractor=flags) as running:
        yield running


def overload(obj):
    return obj["status"]["modelStatus"].get("overload")


def wait_readings(engine, count):
    wanted = len(engine.requests) + count
    wait_until(lambda: len(engine.requests) >= wanted, "further readings")


def test_an_overload_shows_outlasts_restarts_and_clears(stack):
    with engine_metrics(BUSY) as engine:
        model = stack.create(booster("busy", worker("manual") | {"config": {"port": engine.port}}))
        pod = model.wait_pod()
        assert "podIP" not in stack.kubelet.states(pod, "healthy")[-1].status
        stack.play_edited(pod, "healthy", lambda status: status.update(podIP="127.0.0.1"))

        obj = model.wait(overload, "the overload")
        shown, active = overload(obj), main_condition(obj)
        assert (shown["cause"], shown["location"]) == ("KvCacheFull", pod["metadata"]["name"])
        assert (active["status"], obj["status"]["modelStatus"]["available"]) == ("True", True)
        assert active["message"].endswith(f"Overloaded: {shown['summary']}. {shown['hint']}")
        assert overload(model.serving.wait(overload, "the overload")) == shown
        assert "private" not in str(obj["status"])
        told = asking.plainserve(stack, "why", "busy")
        assert (told.exit_code, "Serving but overloaded" in told.stdout) == (0, True)
        assert "gpu-memory-utilization" in told.stdout
        assert (
            asking.explained(stack.plane.kubeconfig, stack.namespace, "busy")["overload"] == shown
        )
        assert asking.plainserve(stack, "wait", "busy").exit_code == 0

        with stack.no_writes():
            engine.body = BUSY.replace("12", "40")
            for service in stack.services.all.values():
                stack.restart(service)
            stack.wait_streams()
            wait_readings(engine, 8)

        engine.body = IDLE
        obj = model.wait(lambda obj: not overload(obj), "the overload to clear")
        assert main_condition(obj)["message"] == "All groups are ready."

        engine.body = BUSY
        model.wait(overload, "the next overload")
        stack.delete_pod(pod)
        model.wait(lambda obj: not overload(obj), "the overload to go with its pod")
