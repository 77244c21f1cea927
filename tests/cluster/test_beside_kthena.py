"""The guard against a second controller. Kthena itself does not run: its objects stand in."""

import pytest

from plainserve import crds
from plainserve.api import kinds, labels
from plainserve.service.kthena import DEPLOYMENT, DEPLOYMENT_NAME
from plainserve_localcluster.control_plane import ControlPlane
from plainserve_localcluster.processes import wait_until
from tests.support.manifests import booster, serving, template, worker
from tests.support.models import new_namespace, uid, uids
from tests.support.rollouts import ready_pods_over_time
from tests.support.stack import metric, running_stack

KTHENAS_HASH = "5d8f7c9b4"


@pytest.fixture(scope="module")
def stack(programs, tmp_path_factory):
    # The guard looks at the whole cluster, so it would pause the other tests.
    directory = tmp_path_factory.mktemp("kthena")
    with (
        ControlPlane(programs, directory, crds.definitions()) as plane,
        running_stack(plane, directory) as running,
    ):
        yield running


def writers(stack):
    return stack.services.serving, stack.services.booster


def test_nothing_is_written_while_kthenas_controller_is_installed(stack):
    running = stack.create(booster("running"))
    running.wait_ready()
    stack.settle()
    home, selector = new_namespace(stack.cluster), {"app": "kthena"}
    spec = {
        "selector": {"matchLabels": selector},
        "template": template() | {"metadata": {"labels": selector}},
    }
    stack.cluster.create(DEPLOYMENT, home, {"metadata": {"name": DEPLOYMENT_NAME}, "spec": spec})
    wait_until(
        lambda: all(metric(s, "plainserve_paused") == 1 for s in writers(stack)), "the pause"
    )
    before = len(stack.writes())

    waiting = stack.create(booster("waiting"))
    stack.play(running.wait_pod(), "crashes")
    wait_until(
        lambda: metric(stack.services.extractor, "plainserve_pod_failures", workload="running-b"),
        "the extractor",
    )
    for service in writers(stack):
        stack.restart(service)
        assert (metric(service, "plainserve_paused"), metric(service, "plainserve_leader")) == (
            1,
            0,
        )
        assert (
            service.log.read_text().count("writing nothing while Kthena's controller is installed")
            == 2
        )
    assert (stack.writes()[before:], waiting.status) == ([], {})

    stack.cluster.patch(DEPLOYMENT, home, DEPLOYMENT_NAME, {"spec": {"replicas": 0}})
    waiting.wait_ready()
    running.wait_reason("ContainerCrashed")


def deployment(name, own_labels=None, **container):
    selector = {"app": name}
    pod = {"containers": [{"name": "manager", "image": "localhost/manager:1"} | container]}
    return {
        "metadata": {"name": name, "labels": own_labels or {}},
        "spec": {
            "selector": {"matchLabels": selector},
            "template": {"metadata": {"labels": selector}, "spec": pod},
        },
    }


def wait_paused(stack, paused):
    def agree():
        return all(metric(s, "plainserve_paused") == paused for s in writers(stack))

    wait_until(agree, f"plainserve_paused to be {paused}")


MIRRORED = f"localhost:5000/mirror/{DEPLOYMENT_NAME}"
RENAMED = {
    "label": deployment("prod-manager", {"app.kubernetes.io/component": DEPLOYMENT_NAME}),
    "container": deployment("prod-manager"),
    "image": deployment("prod-manager", image=f"{MIRRORED}:v1@sha256:{'0' * 64}"),
    "command": deployment("prod-manager", command=[f"/{DEPLOYMENT_NAME}"]),
    "all-but-one": deployment("prod-manager", image=MIRRORED, args=["--controllers=*,-autoscaler"]),
    "none-is-all": deployment("prod-manager", image=MIRRORED, args=["--controllers=misspelt"]),
    "repeated": deployment(
        "prod-manager",
        image=MIRRORED,
        args=["--controllers=autoscaler", "--controllers", "modelserving"],
    ),
}
RENAMED["container"]["spec"]["template"]["spec"]["containers"][0]["name"] = DEPLOYMENT_NAME


@pytest.mark.parametrize("sign", RENAMED)
def test_kthenas_controller_is_seen_under_another_name(stack, sign):
    stack.cluster.create(DEPLOYMENT, stack.namespace, RENAMED[sign])
    wait_paused(stack, 1)
    stack.delete(DEPLOYMENT, "prod-manager")
    wait_paused(stack, 0)


def test_kthenas_autoscaler_and_router_pause_nothing(stack):
    harmless = [
        deployment(DEPLOYMENT_NAME, args=["--v=2", "--controllers=autoscaler"]),
        deployment("but", image=MIRRORED, args=["--controllers", "*, -modelserving,-modelbooster"]),
        deployment("router", image="localhost/kthena-router:1"),
    ]
    # A watch keeps the order, so the others have been seen once the pause has come and gone.
    for manifest in (*harmless, RENAMED["image"]):
        stack.cluster.create(DEPLOYMENT, stack.namespace, manifest)
    wait_paused(stack, 1)
    stack.delete(DEPLOYMENT, "prod-manager")
    wait_paused(stack, 0)
    stack.create_ready(booster("beside-the-autoscaler"))


def owned_by(owner, name, own_labels):
    reference = {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": uid(owner),
        "controller": True,
    }
    return {"name": name, "labels": own_labels, "ownerReferences": [reference]}


def test_kthenas_model_is_left_alone_until_it_is_taken_over_one_group_at_a_time(stack):
    for service in writers(stack):
        service.stop()
    model = stack.create(booster("legacy", worker(), replicas=2))
    metadata = owned_by(model.get(), "legacy-b", {labels.CHILD_REVISION: KTHENAS_HASH})
    child = stack.create(serving("legacy-b", replicas=2) | {"metadata": metadata}).get()
    for group in range(2):
        theirs = {
            labels.SERVING_NAME: "legacy-b",
            labels.REVISION: KTHENAS_HASH,
            labels.ROLE_TEMPLATE_HASH: KTHENAS_HASH,
        }
        stack.cluster.create(
            kinds.POD,
            stack.namespace,
            template() | {"metadata": owned_by(child, f"legacy-b-{group}-leader-0-0", theirs)},
        )
    pods = model.wait_pods(
        lambda found: [p["status"]["phase"] for p in found.values()] == ["Running"] * 2
    )
    for service in writers(stack):
        stack.restart(service)
    stack.settle()
    assert [write for write in stack.writes() if write[3].startswith("legacy")] == []
    assert [metric(service, "plainserve_models_left_alone") for service in writers(stack)] == [1, 1]
    assert all("--take-over" in service.log.read_text() for service in writers(stack))

    since = model.patch({"metadata": {"labels": {"from": "here"}}})
    for service in reversed(writers(stack)):
        service.command.append("--take-over")
        stack.restart(service)
    model.wait_ready()
    assert not set(uids(model.pods()).values()) & set(uids(pods).values())
    assert min(ready for ready, _ in ready_pods_over_time(model, since)) == 1
