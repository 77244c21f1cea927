"""Real llama.cpp fails in five ways, each under a ModelBooster and in a plain Deployment.

All ten start at once, and the tests only wait for what each then says.
"""

import os
import shutil
import subprocess
from typing import NamedTuple

import pytest

from plainserve.adapters.deployment import DEPLOYMENT
from plainserve.api import kinds
from plainserve_localcluster.processes import LocalClusterError, wait_until
from real_cluster import images
from real_cluster.client import kubectl, model_folder
from tests.support import asking
from tests.support.manifests import booster
from tests.support.models import Model, Models, is_ready, new_namespace

PATIENCE = 150


class Case(NamedTuple):
    file: str
    reason: str
    cause: str
    words: str
    """What the user must be told, in the summary, the evidence or the fix."""
    switch: str = ""
    memory: str = "1Gi"


CASES = {
    "wrong-path": Case("absent.gguf", "ContainerCrashed", "ModelFilesMissing", "absent.gguf"),
    "cut-file": Case("cut.gguf", "ContainerCrashed", "CorruptWeights", "corrupted or incomplete"),
    "unknown-flag": Case("whole.gguf", "ContainerCrashed", "UnknownFlag", "--no-such", "no-such"),
    # Mapped weights would be dropped from memory and read again, and never pass the limit.
    "little-memory": Case("whole.gguf", "OOMKilled", "HostOutOfMemory", "64Mi", "no-mmap", "64Mi"),
    "killed": Case("once.gguf", "ContainerCrashed", "KilledBySignal", "SIGKILL"),
}


@pytest.fixture(scope="module")
def booster_flags():
    images.load_llama_cpp()
    images.load_plainserve()
    return [f"--helper-image={images.PLAINSERVE}"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    (original,) = model_folder("gguf").iterdir()
    whole = shutil.copyfile(original, folder / "whole.gguf")
    os.link(whole, folder / "once.gguf")
    os.truncate(shutil.copyfile(original, folder / "cut.gguf"), whole.stat().st_size // 2)
    return folder


def resources(case):
    return {"requests": {"cpu": "50m", "memory": "32Mi"}, "limits": {"memory": case.memory}}


def as_booster(name, case, folder):
    config = {"ctx-size": 512, "threads": 1} | ({case.switch: True} if case.switch else {})
    return booster(
        name,
        {"image": images.LLAMA_CPP, "config": config, "resources": resources(case)},
        type="LlamaCpp",
        modelURI=f"file://{folder / case.file}",
        cacheURI=f"hostpath://{folder}",
    )


def as_deployment(name, case, folder):
    """As people write it, with nothing that helps us, such as a terminationMessagePolicy."""
    flags = f"--model /models/{case.file} --host 0.0.0.0 --port 8080 --ctx-size 512 --threads 1"
    container = {
        "name": "server",
        "image": images.LLAMA_CPP,
        "args": flags.split() + ([f"--{case.switch}"] if case.switch else []),
        "resources": resources(case),
        "readinessProbe": {"httpGet": {"path": "/health", "port": 8080}, "periodSeconds": 1},
        "volumeMounts": [{"name": "models", "mountPath": "/models"}],
    }
    pod = {
        "containers": [container],
        "volumes": [{"name": "models", "hostPath": {"path": str(folder)}}],
        "terminationGracePeriodSeconds": 1,
    }
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return DEPLOYMENT.manifest({"name": name}, spec=spec)


@pytest.fixture(scope="module")
def models(cluster, services, folder):
    models = Models(cluster, new_namespace(cluster))
    try:
        for name, case in CASES.items():
            models.create(as_booster(name, case, folder))
            cluster.create(DEPLOYMENT, models.namespace, as_deployment(name, case, folder))
        kill_once_they_serve(models, folder)
        yield models
        models.close()
    finally:
        kubectl(
            "delete", "modelboosters,deployments", "--all", "--wait=false", "-n", models.namespace
        )


def kill_once_they_serve(models, folder):
    def serving():
        of_booster = Model(models, kinds.MODEL_BOOSTER, "killed").pods()
        pods = [*of_booster.values(), *models.list(kinds.POD, "app=killed").values()]
        return len(pods) == 2 and all(map(is_ready, pods)) and pods

    pods = wait_until(serving, "both engines to serve", PATIENCE)
    # The next run blocks on opening this pipe. Otherwise it would recover before anyone looked.
    (folder / "once.gguf").unlink()
    os.mkfifo(folder / "once.gguf")
    for pod in pods:
        (container,) = pod["status"]["containerStatuses"]
        task = container["containerID"].removeprefix("containerd://")
        subprocess.run(["ctr", "-n", "k8s.io", "tasks", "kill", "-s", "SIGKILL", task], check=True)


def check(read_failure, case):
    """The cause may come a moment after the reason, once the log has been read."""

    def explained():
        failure = read_failure() or {}
        return failure if failure.get("cause") == case.cause else None

    try:
        failure = wait_until(explained, f"the cause {case.cause}", PATIENCE)
    except LocalClusterError as error:
        raise AssertionError(f"{error}; the failure is {read_failure()}") from None
    summary, evidence, hint = (failure.get(part, "") for part in ("summary", "evidence", "hint"))
    print(summary, evidence, hint, sep="\n")
    assert failure["reason"] == case.reason
    assert case.words in f"{summary} {evidence} {hint}"
    assert hint
    # A killed engine's last lines are harmless, so none may be quoted.
    assert bool(evidence) == (failure["exitCode"] != 137)


@pytest.mark.parametrize("name", CASES)
def test_a_boosters_status_says_what_to_change(models, name):
    model = Model(models, kinds.MODEL_BOOSTER, name)
    check(lambda: model.status.get("modelStatus", {}).get("lastFailureInfo"), CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_why_says_what_to_change_in_a_deployment(models, name):
    kubeconfig, asked = os.environ["KUBECONFIG"], f"deployment/{name}"
    check(lambda: asking.explained(kubeconfig, models.namespace, asked)["failure"], CASES[name])
    assert asking.why(kubeconfig, asked, "-n", models.namespace).exit_code == 1
