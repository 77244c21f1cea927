"""Logs of crashes, and ways to wait until the extractor has read them."""

from plainserve.api import kinds
from plainserve_localcluster.processes import wait_until
from tests.support import asking
from tests.support.crashes import CUDA_OOM
from tests.support.engine_logs import traceback, vllm_crash
from tests.support.manifests import booster, template, worker

OOM_LOG = vllm_crash(CUDA_OOM)
OTHER_LOG = vllm_crash("RuntimeError: No CUDA GPUs are available")
WRAPPER = "Engine core initialization failed"
WRAPPER_LOG = traceback(f"RuntimeError: {WRAPPER}. See root cause above.")
CRASHED = "ContainerCrashed"


def new_model(stack, name):
    model = stack.create(booster(name, worker("manual")))
    return model, model.wait_pod()


def bare_pod(cluster, namespace, name, labels):
    return cluster.create(
        kinds.POD, namespace, {"metadata": {"name": name, "labels": labels}} | template("manual")
    )


def once_read(service, pod, check=lambda failure: True):
    """The pod's failure, once its log has been dealt with."""

    def read():
        failure = asking.failures(service).get(pod["metadata"]["name"])
        ours = failure and failure.pod_uid == pod["metadata"]["uid"]
        return failure if ours and not failure.evidence_pending and check(failure) else None

    return wait_until(read, "the evidence")


def messages(model):
    return [message for reason, message in model.shown() if reason == CRASHED]
