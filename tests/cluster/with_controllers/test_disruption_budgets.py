"""Evictions take one group at a time, by the count of Kubernetes' real disruption controller."""

import pytest

from plainserve.api import kinds, labels
from plainserve_localcluster.processes import wait_until
from tests.support.crashes import Account
from tests.support.evictions import budget_of, evict, evictable, started, wait_allowed
from tests.support.manifests import booster, disaggregated, role, serving, worker
from tests.support.models import uid, uids

BUDGET = kinds.DISRUPTION_BUDGET
MANUAL = worker("manual")
SHAPES = {
    "one pod": booster("single", MANUAL, replicas=3),
    "an engine that spans pods": booster("spanning", MANUAL | {"pods": 2}, replicas=3),
    "prefill and decode": disaggregated("pair", MANUAL, MANUAL, replicas=3),
}


def in_group(pods, group):
    return [slot for slot in pods if slot.startswith(f"{group}-")]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_drain_takes_the_next_group_only_when_the_last_serves_again(stack, shape):
    model = started(stack, SHAPES[shape], 3 if shape == "one pod" else 6)
    for group in range(3):
        wait_allowed(model, 1)
        before = model.pods()
        own = in_group(before, group)
        others = [slot for slot in before if slot not in own]
        assert evict(model, own[-1])
        assert evictable(model, others) == []
        # A ready peer of the evicted pod may follow it at once.
        if shape == "prefill and decode":
            wait_until(lambda own=own: evict(model, own[0]), "the peer's eviction")
        replacements = [model.wait_pod(slot, replacing=before[slot]) for slot in own]
        for pod in replacements:
            stack.play(pod, "still-loading")
        for pod in replacements:
            wait_allowed(model, 0)
            assert evictable(model, others) == []
            stack.play(pod, "healthy")
        model.wait_ready()
        assert [uid(model.pods()[slot]) for slot in others] == [uid(before[s]) for s in others]


def test_a_wider_budget_counts_groups_too(stack):
    spanning = role(recording="manual", workers=2)
    manifest = serving("wide", spanning, replicas=4, disruptionBudget={"maxUnavailable": "50%"})
    model = started(stack, manifest, 12)
    wait_allowed(model, 2)
    before = model.pods()
    assert evict(model, "0-leader-0-1")
    model.wait_pod("0-leader-0-0", replacing=before["0-leader-0-0"])
    wait_until(lambda: evict(model, "1-leader-0-0"), "the second group's eviction")
    model.wait_pod("1-leader-0-2", replacing=before["1-leader-0-2"])
    stack.settle()
    wait_allowed(model, 0)
    assert evictable(model, in_group(before, 2) + in_group(before, 3)) == []


def test_broken_pods_and_their_ready_peers_can_always_go(stack):
    manifest = serving(
        "broken",
        role(recording="crashes", workers=1, worker_recording="healthy"),
        replicas=2,
        recoveryPolicy="None",
    )
    model = stack.create(manifest)
    model.wait_reason("ContainerCrashed", "2 of 2 groups")
    wait_until(lambda: len(evictable(model, model.pods())) == 4, "all pods to be evictable")
    single = stack.create(booster("crashing", worker("crashes"), replicas=2))
    single.wait_reason("ContainerCrashed", "2 of 2 groups")
    wait_allowed(single, 0)
    assert len(evictable(single, single.pods())) == 2


def test_the_budget_follows_the_spec_and_is_repaired(stack):
    (model,) = stack.create_ready(booster("following"))
    stack.settle()
    assert budget_of(model) is None
    model.set("backend/replicas", 3)
    budget, pods = wait_allowed(model, 1), uids(model.pods())
    tampered = {"minAvailable": None, "maxUnavailable": 0, "selector": {"matchLabels": {"a": "b"}}}
    stack.patch(BUDGET, budget, {"metadata": {"ownerReferences": None}, "spec": tampered})
    wait_until(lambda: budget_of(model)["spec"] == budget["spec"], "the repair")
    assert budget_of(model)["metadata"]["ownerReferences"] == budget["metadata"]["ownerReferences"]
    stack.delete(BUDGET, budget["metadata"]["name"])
    assert uid(wait_allowed(model, 1)) != uid(budget)
    model.set("backend/disruptionBudget", {"maxUnavailable": 2})
    wait_allowed(model, 2)
    with stack.no_writes():
        stack.restart(stack.services.serving)
    model.set("backend/disruptionBudget", {"maxUnavailable": "100%"})
    wait_until(lambda: budget_of(model) is None, "the budget to go")
    assert uids(model.pods()) == pods


def test_ours_gives_way_to_a_budget_of_the_users(stack):
    model, other = stack.create_ready(booster("theirs", replicas=3), booster("ours", replicas=2))
    wait_allowed(model, 1)
    kept = wait_allowed(other, 1)
    by_model = {"key": labels.MODEL_NAME, "operator": "In", "values": ["theirs"]}
    spec = {"minAvailable": 1, "selector": {"matchExpressions": [by_model]}}
    stack.cluster.create(BUDGET, stack.namespace, {"metadata": {"name": "theirs-b"}, "spec": spec})
    wait_until(lambda: budget_of(model) is None, "our budget to go")
    wait_until(lambda: len(evictable(model, model.pods())) == 3, "evictions by theirs")
    stack.delete(BUDGET, "theirs-b")
    wait_allowed(model, 1)
    assert uid(budget_of(other)) == uid(kept)


def test_models_run_where_serving_may_not_see_budgets(stack):
    """As under the RBAC of 8605d91. A later grant needs no restart."""
    resources = ["modelservings", "modelservings/status", "modelservings/finalizers", "pods"]
    resources += ["services", "controllerrevisions", "customresourcedefinitions", "deployments"]
    resources += ["leases", "events", "namespaces"]
    verbs = ["get", "list", "watch", "create", "update", "patch", "delete"]
    account, service = Account(stack.plane).grant(*resources, verbs=verbs), stack.services.serving
    service.env["KUBECONFIG"] = str(account.kubeconfig)
    stack.restart(service)
    (model,) = stack.create_ready(booster("unprotected", replicas=2))
    stack.settle()
    assert budget_of(model) is None
    account.grant("poddisruptionbudgets", verbs=verbs[1:])
    wait_allowed(model, 1)
