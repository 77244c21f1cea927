"""An update keeps to its partition, and to its budget even when serving's cache is behind."""

import signal

import pytest

from plainserve.api import kinds
from plainserve_localcluster.processes import wait_until
from tests.support.manifests import booster, image, role, rolling, serving
from tests.support.models import is_ready, uid, uids
from tests.support.proxy import FaultyProxy
from tests.support.rollouts import versions
from tests.support.status_rules import main_condition
from tests.support.webhook import Webhook

IMAGE = "template/roles/0/entryTemplate/spec/containers/0/image"


def test_a_partition_protects_the_first_groups_after_a_surge_left_a_gap(stack, stored):
    surge = rolling(maxSurge=1, maxUnavailable=0)
    (model,) = stored(serving("gap", replicas=4, rolloutStrategy=surge))
    model.set(IMAGE, image(version=2))
    model.wait_pods(lambda pods: list(versions(pods).values()) == [2] * 4)
    model.wait_ready()
    before = uids(model.pods())
    assert "0-leader-0-0" not in before

    partitioned = rolling(maxSurge=1, maxUnavailable=0, partition=3)
    model.patch(
        [
            {"op": "replace", "path": "/spec/rolloutStrategy", "value": partitioned},
            {"op": "replace", "path": f"/spec/{IMAGE}", "value": image(version=3)},
        ]
    )
    model.wait_ready()
    model.wait_pods(4)
    stack.settle()
    after = model.pods()
    assert list(versions(after).values()) == [2, 2, 2, 3]
    assert list(uids(after).items())[:3] == list(before.items())[:3]


@pytest.fixture
def proxy(own_stack, tmp_path):
    """Between serving and the API server."""
    service = own_stack.services.serving
    with FaultyProxy(own_stack.plane) as running:
        own_stack.plane.write_kubeconfig(tmp_path / "proxied", url=running.url)
        service.env["KUBECONFIG"] = str(tmp_path / "proxied")
        own_stack.restart(service, signal.SIGTERM)
        yield running
        service.stop()


@pytest.mark.parametrize("seen_unready", [[], ["2-leader-0-0"]])
def test_a_stale_cache_spends_no_budget(own_stack, proxy, seen_unready):
    """Serving takes group 2 for the one to update, while in truth group 0 has used the budget."""
    stack = own_stack
    (model,) = stack.create_ready(serving("stale", replicas=3))
    pods = model.pods()
    for slot in seen_unready:
        stack.play(pods[slot], "still-loading")
    model.wait(lambda obj: obj["status"]["availableReplicas"] == 3 - len(seen_unready), "counts")

    proxy.events.clear()
    stack.play(pods["2-leader-0-0"], "healthy")
    stack.play(pods["0-leader-0-0"], "still-loading")
    sent = len(proxy.requests)
    model.set(IMAGE, image("manual", version=2))

    def attempts():
        return [r for r in proxy.requests[sent:] if r[0] in ("GET", "DELETE") and "/pods" in r[1]]

    wait_until(lambda: len(attempts()) > 1 or model.deleted_pods(), "serving to act on its cache")
    proxy.events.set()
    model.wait_pod(replacing=pods["0-leader-0-0"])
    assert model.deleted_pods() == {"stale-0-leader-0-0"}
    assert sum(map(is_ready, model.pods().values())) == 2


def test_an_update_stores_a_pods_failure_before_it_deletes_the_pod(stack):
    """The status shows the failure of group 0, and the update takes group 1 first."""
    model = stack.create(serving("doomed", role(recording="manual"), replicas=2))
    pods = model.wait_pods(2)
    stack.play(pods["0-leader-0-0"], "image-not-found")
    stack.play(pods["1-leader-0-0"], "missing-secret")
    model.wait(lambda obj: obj["status"]["modelStatus"]["copies"]["failedCopies"] == 2, "both")

    with Webhook(stack.plane, stack.namespace, operations=["DELETE"]) as hook:
        hook.answer = hook.hang
        model.set(IMAGE, image(version=2))
        (going,) = wait_until(lambda: hook.hanging, "the first deletion")
        stored = [entry["location"] for entry in model.status.get("recentFailures", ())]
        assert stored == [going["metadata"]["name"]]
    history = model.wait_ready()["status"]["recentFailures"]
    assert [entry["count"] for entry in history] == [1, 1]


def test_the_status_says_that_the_old_pod_is_draining(stack):
    (model,) = stack.create_ready(booster("lingering", rolloutStrategy=rolling(maxUnavailable=1)))
    old = model.wait_pod()
    stack.kubelet.never_stops.add(uid(old))
    model.set("backend/workers/0/image", image("manual", version=2))
    model.wait_reason("ModelProcessing", "Old pods are draining.")
    stack.delete(kinds.POD, old["metadata"]["name"], gracePeriodSeconds=0)
    model.wait_pod(replacing=old)
    model.wait(lambda obj: "draining" not in main_condition(obj)["message"], "the drain's end")
