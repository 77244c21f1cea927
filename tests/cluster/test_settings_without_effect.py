"""A setting that would do nothing is refused, and an upgrade takes nothing from a running model."""

import pytest

from plainserve import crds
from plainserve.api import kinds, labels
from plainserve_localcluster.control_plane import ControlPlane
from plainserve_localcluster.processes import wait_until
from tests.support import released
from tests.support.manifests import booster, role, serving, template, worker
from tests.support.models import uids
from tests.support.other_crds import other_crds

ROLE = "spec.template.roles[0]"
TOPOLOGY = {"networkTopology": {"groupPolicy": {"highestTierAllowed": 1}}}


def queued(obj, name="research"):
    metadata = obj.get("metadata", {}) | {"annotations": {labels.QUEUE_NAME: name}}
    return obj | {"metadata": metadata}


def tweaks(**fields):
    return [{"name": "demo-pod-tweaks", "config": {"annotations": {"a": "b"}}} | fields]


IN_SPEC = {
    "spec.plugins[0].name: lws": serving("lws", plugins=[{"name": "lws-standard-labels"}]),
    "spec.plugins[0].scope.roles[0]: ": serving(
        "scope", plugins=tweaks(scope={"roles": ["lader"]})
    ),
    f"{ROLE}.maxUnavailable: needs": serving("limit", role(maxUnavailable=2)),
    "spec.template.networkTopology: needs": serving("topology", group=TOPOLOGY),
    f"{ROLE}.entryTemplate.spec.schedulerName: must": serving(
        "scheduler", role(entryTemplate=template(schedulerName="own"))
    ),
    "must be the model's queue": queued(
        serving("queues", role(entryTemplate=queued(template(), "b")), schedulerName="volcano")
    ),
    "spec.backend.workers[0].podTemplate.spec.schedulerName: must": booster(
        "patched", worker(podTemplate={"spec": {"schedulerName": "own"}}), schedulerName="other"
    ),
}
CASES = IN_SPEC | {
    "needs the schedulerName volcano": queued(booster("queue", schedulerName="default-scheduler"))
}


@pytest.fixture(scope="module")
def plane(programs, tmp_path_factory):
    definitions = [*crds.definitions(), *other_crds("small", kinds.POD_GROUP)]
    with ControlPlane(programs, tmp_path_factory.mktemp("plane"), definitions) as running:
        yield running


@pytest.mark.parametrize("message", CASES)
def test_it_is_refused_by_its_path(stack, message):
    model = stack.create(CASES[message])
    model.wait_reason("InvalidSpec", message)
    assert model.pods() == {}


def scale(model, replicas):
    model.set("replicas" if model.kind is kinds.MODEL_SERVING else "backend/replicas", replicas)


def test_running_models_keep_their_pods_scheduler_and_endpoints(stack, tmp_path):
    released.run_released(stack, released.check_out(tmp_path, release=released.LATEST_RELEASE))
    unnamed = serving("unnamed")
    del unnamed["spec"]["schedulerName"]
    manifests = [booster("engines", worker(replicas=2)), unnamed, *IN_SPEC.values()]
    models = stack.create_ready(
        *(
            m | {"metadata": m["metadata"] | {"name": f"old-{m['metadata']['name']}"}}
            for m in manifests
        )
    )
    before = [model.pods() for model in models]
    assert [pods["0-leader-0-0"]["spec"]["schedulerName"] for pods in before[:2]] == ["volcano"] * 2

    released.run_present(stack)
    wait_until(
        lambda: stack.get(kinds.POD_GROUP, "old-engines-b-0")["spec"]["minMember"] == 1,
        "a new gang",
    )
    selector = wait_until(
        lambda: (
            labels.SERVING_NAME
            in (s := stack.get(kinds.SERVICE, "old-engines")["spec"]["selector"])
            and s
        ),
        "a new selector",
    )
    selected = stack.list(kinds.POD, ",".join(f"{k}={v}" for k, v in selector.items()))
    assert set(uids(selected).values()) == set(uids(before[0]).values())
    for model, pods in zip(models, before, strict=True):
        scale(model, 2)
        scheduler = model.wait_pod("1-leader-0-0")["spec"]["schedulerName"]
        model.wait_ready()
        assert scheduler == pods["0-leader-0-0"]["spec"]["schedulerName"]
        assert not model.deleted_pods()
