"""A spec that is nested deeper than Python can follow stops neither a service nor another model."""

import os
import subprocess
import sys

import pytest

from plainserve.api.decoding import MAX_DEPTH
from plainserve_localcluster.services import script
from tests.support.manifests import booster, serving, worker

TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"


@pytest.fixture(autouse=True)
def _deep_stack():
    """For the test's own client. The services are other processes."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10_000)
    yield
    sys.setrecursionlimit(limit)


def nested(levels):
    value = {"text": 'neither } nor \\" ] ends it'}
    for _ in range(levels):
        value = {"a": value}
    return value


@pytest.mark.parametrize("levels", [600, 1200])
def test_the_status_names_the_field_also_after_a_restart(own_stack, levels):
    stack = own_stack
    running, edited = stack.create_ready(booster("running"), serving("edited"))
    pods = edited.pods()
    edited.set("template/roles/0/entryTemplate/spec/containers/0/deep", nested(levels))
    new = stack.create(booster("new", worker(config={"deep": nested(levels)})))
    edited.wait_reason("InvalidSpec", f"entryTemplate.spec.containers[0].deep: {TOO_DEEP}")
    message = new.wait_reason("InvalidSpec", TOO_DEEP)["message"]
    assert message.startswith("spec.backend.workers[0].config.deep")
    env = os.environ | {"KUBECONFIG": str(stack.plane.kubeconfig), "COLUMNS": "200"}
    for name in ("edited", "new"):
        command = [script("plainserve"), "why", name, "-n", stack.namespace]
        assert (
            TOO_DEEP
            in subprocess.run(command, env=env, capture_output=True, text=True, check=False).stdout
        )

    for service in stack.services.all.values():
        service.stop()
        service.start()
        service.wait_ready()
    running.set("backend/replicas", 2)
    running.wait_pods(2)
    new.set("backend/workers/0/config", {})
    new.wait_ready()
    assert edited.pods() == pods


def test_a_spec_just_within_the_limit_is_judged_as_any_other(own_stack):
    deep = nested(MAX_DEPTH - 10)
    manifest = serving("unknown-field")
    manifest["spec"]["template"]["roles"][0]["entryTemplate"]["spec"]["deep"] = deep
    refused = own_stack.create(manifest).wait_reason("InvalidSpec", "deep")
    assert TOO_DEEP not in refused["message"]
    own_stack.create_ready(booster("accepted", worker(config={"deep": deep})))
