"""A budget protects what serves: within one group, beside failures, and beside a user's own."""

import pytest

from plainserve.api import kinds, labels
from plainserve_localcluster.processes import wait_until
from tests.support.evictions import budget_of, evict, evictable, started, wait_allowed
from tests.support.manifests import booster, disaggregated, role, serving, worker
from tests.support.stack import TO_THE_END

BUDGET = kinds.DISRUPTION_BUDGET
MANUAL = worker("manual")


@pytest.mark.parametrize("pods", [1, 2])
def test_a_drain_takes_the_engines_of_one_group_in_turn(stack, pods):
    model = started(
        stack, booster(f"engines-{pods}", MANUAL | {"replicas": 3, "pods": pods}), 3 * pods
    )
    wait_allowed(model, 1)
    before = model.pods()
    own = [slot for slot in before if slot.startswith("0-leader-1-")]
    others = [slot for slot in before if slot not in own]
    assert evict(model, own[-1])
    replacements = [model.wait_pod(slot, replacing=before[slot]) for slot in own]
    stack.settle()
    wait_allowed(model, 0)
    assert evictable(model, others) == []
    for pod in replacements:
        stack.play(pod, "healthy")
    wait_until(lambda: evictable(model, others) == others, "the next engine's turn")
    model.set("backend/disruptionBudget", {"maxUnavailable": "100%"})
    wait_until(lambda: budget_of(model) is None, "the budget to go")


def test_the_only_replica_of_a_role_blocks_no_drain(stack):
    model = started(stack, disaggregated("uneven", MANUAL | {"replicas": 2}, MANUAL), 3)
    wait_allowed(model, 1)
    assert evict(model, "0-prefill-0-0")
    assert evictable(model, ["0-prefill-1-0", "0-decode-0-0"]) == ["0-decode-0-0"]


def without_room(stack, manifest, count, *slots):
    model = stack.create(manifest)
    for slot, pod in model.wait_pods(count).items():
        stack.play(pod, "insufficient-gpu" if slot in slots else "healthy")
    model.wait_reason("PodSchedulingFailed")
    stack.settle()
    return model


@pytest.mark.parametrize(
    ("name", "groups", "engines", "pending"),
    [
        ("groups", 4, 1, "3-leader-0-0"),
        ("role", 1, 4, "0-leader-3-0"),
        ("both", 2, 2, "1-leader-1-0"),
    ],
)
def test_a_drain_waits_for_what_it_took_but_not_for_what_never_ran(
    stack, name, groups, engines, pending
):
    manifest = booster(f"short-{name}", MANUAL | {"replicas": engines}, replicas=groups)
    model = without_room(stack, manifest, 4, pending)
    wait_allowed(model, 1)
    first = model.wait_pod()
    assert evict(model, "0-leader-0-0")
    stack.play(model.wait_pod(replacing=first), "insufficient-gpu")
    stack.settle()
    before = wait_allowed(model, 0)
    stack.restart(stack.services.serving)
    stack.settle()
    assert wait_allowed(model, 0)["metadata"]["generation"] == before["metadata"]["generation"]
    # The one that never ran gets the GPU that has come free, and serves in the other's place.
    stack.play(model.wait_pod(pending), "healthy")
    stack.settle()
    wait_allowed(model, 1)


def test_the_last_group_that_serves_stays_and_an_event_says_so(stack):
    model = without_room(stack, booster("last", MANUAL, replicas=2), 2, "1-leader-0-0")
    wait_allowed(model, 0)
    assert not evict(model, "0-leader-0-0")
    wait_until(
        lambda: "DrainsBlocked" in [e["reason"] for e in model.serving.events()], "the Event"
    )


@pytest.mark.parametrize("policy", ["None", "RoleRecreate"])
def test_a_group_that_crashes_blocks_no_drain(stack, policy):
    manifest = serving(
        f"own-{policy.lower()}", role(recording="manual"), replicas=3, recoveryPolicy=policy
    )
    model = started(stack, manifest, 3)
    wait_allowed(model, 1)
    stack.play(model.wait_pod("2-leader-0-0"), "crashes", TO_THE_END)
    model.wait_reason("ContainerCrashed")
    stack.settle()
    wait_allowed(model, 1)
    assert evict(model, "0-leader-0-0")
    assert not evict(model, "1-leader-0-0")


def test_what_a_drain_took_is_waited_for_although_it_crashes(stack):
    model = started(stack, booster("taken", MANUAL, replicas=3), 3)
    wait_allowed(model, 1)
    first = model.wait_pod()
    assert evict(model, "0-leader-0-0")
    stack.play(model.wait_pod(replacing=first), "crashes", TO_THE_END)
    model.wait_reason("ContainerCrashed")
    stack.settle()
    wait_allowed(model, 0)
    assert evictable(model, ["1-leader-0-0", "2-leader-0-0"]) == []


def test_a_stalled_update_blocks_no_drain(stack):
    (model,) = stack.create_ready(
        booster("stalled", replicas=3, rolloutStrategy={"autoRollback": False})
    )
    wait_allowed(model, 1)
    model.set("backend/workers/0", worker("image-not-found"))
    model.wait_reason("ImagePullFailed")
    stack.settle()
    assert wait_allowed(model, 1)["status"]["currentHealthy"] == 2


def users_budget(stack, name, selector):
    spec = {"minAvailable": 0, "selector": {"matchLabels": selector}}
    stack.cluster.create(BUDGET, stack.namespace, {"metadata": {"name": name}, "spec": spec})
    stack.settle()


def test_the_groups_that_a_users_budget_does_not_select_stay_covered(stack):
    model = started(stack, booster("part", MANUAL, replicas=3), 3)
    users_budget(stack, "part", {labels.GROUP_NAME: "part-b-0"})
    wait_allowed(model, 1)
    wait_until(lambda: len(evictable(model, model.pods())) == 3, "one budget for each pod")
    assert evict(model, "1-leader-0-0")
    assert evictable(model, ["0-leader-0-0", "2-leader-0-0"]) == ["0-leader-0-0"]


def test_the_role_that_a_users_budget_does_not_select_stays_covered(stack):
    model = started(stack, disaggregated("half", MANUAL, MANUAL, replicas=2), 4)
    users_budget(stack, "half", {labels.MODEL_NAME: "half", labels.ROLE: "prefill"})
    wait_allowed(model, 1)
    wait_until(lambda: len(evictable(model, model.pods())) == 4, "one budget for each pod")
    assert evict(model, "0-decode-0-0")
    assert not evict(model, "1-decode-0-0")
