"""The log of the run that failed gives the cause, which reaches Active and stays there."""

import pytest

from tests.support import asking
from tests.support.crashes import CUDA_FIX, CUDA_OOM, ago, crash, play, stamp
from tests.support.engine_logs import STARTING, traceback, vllm_crash
from tests.support.evidence import (
    CRASHED,
    OOM_LOG,
    OTHER_LOG,
    WRAPPER,
    WRAPPER_LOG,
    messages,
    new_model,
    once_read,
)
from tests.support.manifests import role, serving
from tests.support.models import is_ready


@pytest.mark.parametrize("code", [1, 0])
def test_a_cause_beyond_the_termination_message_reaches_active(stack, logs, code):
    assert "CUDA" not in OOM_LOG[-2048:]
    model, pod = new_model(stack, f"buried{code}")
    logs.put(pod, OOM_LOG)
    crash(stack.cluster, pod, OOM_LOG, code=code)

    active = model.wait_reason(CRASHED, "CUDA out of memory")
    assert active["message"].endswith(f"exited with code {code}: {CUDA_OOM} {CUDA_FIX}")
    info = model.status["modelStatus"]["lastFailureInfo"]
    assert (info["cause"], info["hint"], info["exitCode"]) == ("GpuOutOfMemory", CUDA_FIX, code)


@pytest.mark.parametrize("now", ["running", "waiting"])
def test_after_a_restart_the_previous_run_is_read(stack, logs, now):
    model, pod = new_model(stack, f"previous-{now}")
    logs.put(pod, OTHER_LOG)
    logs.put(pod, OOM_LOG, previous=True)
    crash(stack.cluster, pod, OOM_LOG, now=now, restarts=1)
    model.wait_reason(CRASHED, CUDA_FIX)
    assert logs.reads(pod) == [("engine", True)]


def test_a_run_that_the_kubelet_has_already_replaced_is_found(stack, logs):
    model, pod = new_model(stack, "overtaken")
    logs.put(pod, OTHER_LOG, at=ago(-600))
    logs.put(pod, OOM_LOG, previous=True)
    crash(stack.cluster, pod, OOM_LOG)
    model.wait_reason(CRASHED, CUDA_FIX)
    assert not any("No CUDA GPUs" in message for message in messages(model))


def test_an_older_run_does_not_explain_a_silent_exit(stack, logs):
    model, pod = new_model(stack, "silent")
    logs.put(pod, STARTING)
    logs.put(pod, OTHER_LOG, previous=True, at=ago(600))
    crash(stack.cluster, pod, code=2, restarts=1)
    assert once_read(stack.services.extractor, pod).cause == ""
    message = model.wait_reason(CRASHED)["message"]
    assert message == 'silent-b-0-leader-0-0: container "engine" exited with code 2 (Error).'


def test_the_init_container_is_read_and_blamed_while_the_engine_waits(stack, logs):
    model, pod = new_model(stack, "init")
    downloader = pod["spec"]["initContainers"][0]["name"]
    logs.put(pod, OOM_LOG)
    logs.put(pod, traceback("OSError: [Errno 28] No space left on device"), container=downloader)

    def failed(status):
        run = {"exitCode": 1, "startedAt": stamp(ago(60)), "finishedAt": stamp(ago(0))}
        status["initContainerStatuses"][0] |= {"state": {"terminated": run}, "lastState": {}}
        assert status["containerStatuses"][0]["state"]["waiting"]["reason"] == "PodInitializing"

    play(stack.cluster, pod, "init-fails", failed)
    active = model.wait_reason("DownloaderFailed", "No space left on device")
    assert f'container "{downloader}"' in active["message"]
    assert logs.reads(pod) == [(downloader, False)]


def test_an_old_oom_kill_stands_while_the_container_runs_again(stack):
    model, pod = new_model(stack, "oom")
    crash(stack.cluster, pod, code=137, reason="OOMKilled", now="running", restarts=12)
    assert "memory limit" in model.wait_reason("OOMKilled")["message"]


def test_evidence_improves_once_and_outlives_the_pod_and_the_services(stack, logs):
    extractor = stack.services.extractor
    model, pod = new_model(stack, "lasting")
    logs.put(pod, OOM_LOG)
    crash(stack.cluster, pod, OOM_LOG)
    best = model.wait_reason(CRASHED, CUDA_FIX)["message"]

    logs.put(pod, vllm_crash(CUDA_OOM.replace("2.00", "3.50"), pid=78), previous=True)
    crash(stack.cluster, pod, OOM_LOG, now="waiting", restarts=3)
    once_read(extractor, pod, lambda failure: failure.restart_count == 3)
    for service in (extractor, stack.services.serving):
        with stack.no_writes():
            stack.restart(service)
            once_read(extractor, pod)

    logs.remove(pod)
    with stack.no_writes():
        stack.restart(extractor)
        assert WRAPPER in once_read(extractor, pod).evidence
    told = asking.explained(stack.plane.kubeconfig, stack.namespace, model.name)["failure"]
    assert (told["source"], told["evidence"], told["hint"]) == ("pod", CUDA_OOM, CUDA_FIX)

    stack.delete_pod(pod)
    heir = model.wait_pod(replacing=pod)
    told = asking.explained(stack.plane.kubeconfig, stack.namespace, model.name)["failure"]
    assert (told["source"], told["evidence"], told["hint"]) == ("status", CUDA_OOM, CUDA_FIX)
    logs.put(heir, WRAPPER_LOG)
    crash(stack.cluster, heir, WRAPPER_LOG)
    once_read(extractor, heir)
    stack.settle()
    assert messages(model)[-1] == best
    assert len(messages(model)) <= 2


def test_a_bad_model_path_leaves_the_other_group_serving(stack, logs):
    engine = role(recording="manual")
    model = stack.create(serving("bad-path", engine, replicas=2, recoveryPolicy="None"))
    pods = model.wait_pods(2)
    for pod in pods.values():
        stack.play(pod, "healthy")
    model.wait_ready()
    model.set("template/roles/0/entryTemplate/spec/containers/0/args", ["/models/empty"])
    new = model.wait_pod("1-leader-0-0", replacing=pods["1-leader-0-0"])
    log = vllm_crash("ValueError: Invalid repository ID or local directory specified: '/models/e'")
    logs.put(new, log)
    crash(stack.cluster, new, log)

    model.wait_reason(CRASHED, "Invalid repository ID")
    status = model.status["modelStatus"]
    assert (status["available"], status["transitionStatus"]) == (True, "BlockedByFailedLoad")
    assert status["states"] == {"activeModelState": "Loaded", "targetModelState": "FailedToLoad"}
    assert is_ready(model.pods()["0-leader-0-0"])
