"""Who gets a tight quota, and who gives pods up for it."""

from fractions import Fraction

import pytest

from plainserve.api.names import Slot
from plainserve.failure.quota import never_fits, room_left
from tests.support.manifests import role, serving, with_cpu
from tests.support.simulation import World


def with_only(slots, *roles, **spec):
    """A model that has been given these pods and no others."""
    world = World(serving("m", *roles, **spec))
    decided = world.plan()
    decided.create[:] = [order for order in decided.create if order.slot in slots]
    world.execute(decided)
    world.tend()
    return world


def deleted(decided):
    return {deletion.pod.name for deletion in decided.delete}


def test_a_refusal_tells_the_room_and_whether_any_would_do():
    answer = (
        "exceeded quota: q, requested: cpu={},pods=1, used: cpu=3500m,pods=2, limited: cpu=4,pods=2"
    )
    assert room_left(answer.format(4)) == {"cpu": Fraction(1, 2), "pods": 0}
    assert (never_fits(answer.format(4)), never_fits(answer.format("4001m"))) == (False, True)


@pytest.mark.parametrize(("left", "going"), [(1, set()), (2, {"m-1-small-0-0"}), (3, set())])
def test_pods_go_only_if_that_is_what_completes_a_group(left, going):
    roles = with_cpu(role("big"), 3), with_cpu(role("small"), 1)
    world = with_only({Slot(group, "small", 0, 0) for group in (0, 1)}, *roles, replicas=2)
    world.exhausted = {"requests.cpu": left}
    assert deleted(world.step()) == going


def test_a_group_that_served_is_refilled_before_any_gets_more_replicas():
    slots = {Slot(group, name, 0, 0) for group in (0, 1, 2) for name in ("engine", "router")}
    world = with_only(slots, role("engine", replicas=2), role("router"), replicas=3)
    world.exhausted = {"pods": 0}
    world.deliver()
    world.plan()
    lost = [Slot(1, "router", 0, 0)]
    world.remove(*lost)
    world.exhausted = {"pods": 1}
    decided = world.step()
    assert ([order.slot for order in decided.create[:1]], deleted(decided)) == (lost, set())


@pytest.mark.parametrize("obstacle", ["taken name", "stuck pod"])
def test_a_group_that_no_quota_would_complete_leaves_the_line(obstacle):
    slots = {Slot(group, "leader", 0, 0) for group in (0, 1)}
    held = Slot(0, "leader", 0, 1)
    if obstacle == "taken name":
        world = with_only(slots, role(workers=1), replicas=2)
        world.blocked = {0}
    else:
        world = with_only({*slots, held}, role(workers=1), replicas=2, recoveryPolicy="None")
        world.terminate(held)
        world.seconds += 60
    world.exhausted = {"pods": 0}
    assert deleted(world.step()) == {"m-0-leader-0-0"}
