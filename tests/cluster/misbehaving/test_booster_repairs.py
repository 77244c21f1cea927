"""An invalid ModelBooster is repaired by its last valid spec, and a refusal is tried again."""

import copy

import pytest

from plainserve import crds
from plainserve.api import kinds, labels
from plainserve.api.meta import Object
from plainserve_localcluster.control_plane import ControlPlane
from plainserve_localcluster.processes import wait_until
from tests.support import released
from tests.support.manifests import booster, image, worker
from tests.support.models import uid, uids
from tests.support.stack import running_stack

CRD = kinds.Kind(
    "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", Object
)
INVALID = worker(image=image(version=2), config={"port": 0})


def assert_repaired(model):
    """Deletes or edits each child, and waits until it is as it was."""
    stack, child = model.models, model.serving
    spec, service = child.get()["spec"], stack.get(kinds.SERVICE, model.name)

    stack.delete(kinds.SERVICE, model.name)
    again = wait_until(lambda: stack.get(kinds.SERVICE, model.name), "a new Service")
    for field in ("ports", "selector"):
        assert again["spec"][field] == service["spec"][field]
    child.set("recoveryPolicy", "ServingGroupRecreate")
    wait_until(lambda: child.get()["spec"] == spec, "the edit to be undone")
    child.delete()
    assert wait_until(child.get, "a new ModelServing")["spec"] == spec


@pytest.mark.parametrize("restart", [False, True], ids=["at once", "after a restart"])
def test_children_are_repaired_by_the_last_valid_spec(stack, restart):
    (model,) = stack.create_ready(booster(f"invalid-{restart}".lower()))
    model.set("backend/replicas", 2)
    pods = uids(model.wait_pods(2))
    model.wait_ready()
    model.patch({"spec": {"backend": {"replicas": 5, "workers": [INVALID]}}})
    model.wait_reason("InvalidSpec")
    if restart:
        with stack.no_writes():
            stack.restart(stack.services.booster)
    assert (uids(model.pods()), model.serving.get()["spec"]["replicas"]) == (pods, 2)
    assert_repaired(model)
    model.wait_reason("InvalidSpec", "config.port")


def test_a_child_that_went_while_the_booster_was_down_returns_with_the_last_valid_count(stack):
    (model,) = stack.create_ready(booster("lost"))
    model.set("backend/replicas", 3)
    model.wait_pods(3)
    model.wait_ready()
    spec = model.serving.get()["spec"]
    with stack.without(stack.services.booster):
        model.set("backend/workers/0", INVALID)
        model.serving.delete()
    assert wait_until(model.serving.get, "a new ModelServing")["spec"] == spec


@pytest.mark.parametrize("release", [released.OLDEST_RELEASE, released.LATEST_RELEASE])
def test_a_running_model_that_an_upgrade_refuses_is_still_repaired(own_stack, tmp_path, release):
    stack = own_stack
    released.run_released(stack, released.check_out(tmp_path / "old", release=release))
    refused, outdated = stack.create_ready(
        booster("refused", worker(config={"host": "127.0.0.1"})), booster("outdated")
    )
    for model in (refused, outdated):
        model.set("backend/replicas", 2)
        model.wait_pods(2)
        model.wait_ready()
    outdated.set("backend/workers/0", INVALID)
    outdated.wait_reason("InvalidSpec")
    pods = [uids(model.pods()) for model in (refused, outdated)]

    released.run_present(stack)
    refused.wait_reason("InvalidSpec", "config.host")
    stack.settle()
    stack.restart(stack.services.booster)
    stack.settle()
    # The spec that is stored with the templates has one replica, and must not come back.
    assert [uids(model.pods()) for model in (refused, outdated)] == pods
    assert_repaired(refused)


def test_a_spec_that_an_old_crd_refused_runs_once_the_crd_is_upgraded(programs, tmp_path):
    present = crds.definitions()
    outdated = copy.deepcopy(present)
    (old,) = (crd for crd in outdated if crd["metadata"]["name"] == kinds.MODEL_SERVING.crd_name)
    schema = old["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    field = schema["properties"]["spec"]["properties"].pop("restartedAt")
    with (
        ControlPlane(programs, tmp_path, outdated) as plane,
        running_stack(plane, tmp_path) as stack,
    ):
        (edited,) = stack.create_ready(booster("edited"))
        pod = edited.wait_pod()
        edited.set("backend/restartedAt", "now")
        new = stack.create(booster("new", restartedAt="now"))
        for model in (edited, new):
            model.wait_reason("InvalidSpec", "restartedAt: is unknown to the ModelServing CRD")
        refused = [edited.get(), new.get()]
        stack.delete(kinds.SERVICE, "edited")
        wait_until(lambda: stack.get(kinds.SERVICE, "edited"), "a new Service")
        tried = ("booster", "patch", "modelservings", "edited-b")
        wait_until(lambda: stack.writes().count(tried) >= 3, "two more tries")
        assert [edited.get(), new.get()] == refused
        assert uid(edited.wait_pod()) == uid(pod)

        path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/restartedAt"
        upgrade = [{"op": "add", "path": path, "value": field}]
        plane.cluster.patch(CRD, "", kinds.MODEL_SERVING.crd_name, upgrade)
        for model in (edited, new):
            model.wait_ready(120)
            assert model.only_pod()["metadata"]["annotations"][labels.RESTARTED_AT] == "now"
