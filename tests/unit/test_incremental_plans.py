"""Planning only what an event touches must give what planning the whole model gives."""

import random

import pytest
from msgspec.structs import replace

from plainserve.failure import Failure
from plainserve_serving.failures.slots import Report
from plainserve_serving.planner.child_index import ChildIndex
from plainserve_serving.status.progress import ProgressReports
from plainserve_serving.status.state import StatusState
from tests.support import pods as build
from tests.support.manifests import role, rolling, serving
from tests.support.simulation import OWNER, Workload, World


class Serving(Workload):
    """Both loops for one model. Unless it `settles`, each time it plans and counts the whole."""

    def __init__(self, world, manifest, *, settles=True):
        super().__init__(manifest, world.now)
        self.world, self.settles = world, settles
        self.status_state = StatusState(self.stored, ())

    def reconcile(self, reports=()):
        state, tracker = self.state, self.status_state.tracker
        tracker.take_reports(self.stored, reports, self.world.now)
        decided = self.plan(self.world.store.all(), tracker.failures, self.world.now)
        self.result = state.result(self.stored, decided)
        self.requeue_at = state.requeue_at(decided, self.world.now)
        if self.settles and decided.is_empty:
            state.planner.mark_clean()
        self.update_status()
        return decided

    def update_status(self, reports=()):
        """The status loop alone, as while the workload loop waits for a request."""
        state = self.status_state
        state.observe(self.world.store.all())
        state.tracker.take_reports(self.stored, reports, self.world.now)
        self.status = state.status(self.stored, self.result, ProgressReports({}, 0), self.world.now)
        return self.status


def report(world, slot, reason, *, cleared=False):
    pod = world.pods[slot]
    failure = Failure(
        reason,
        f"{pod.name}: {reason}",
        pod.name,
        pod_uid=pod.uid,
        resource_version=pod.metadata.resource_version,
        workload_uid=OWNER.uid,
        container="engine",
        first_seen_time=world.now,
    )
    return Report(failure, cleared)


def disturb(world, chance):
    """Does something to one pod, and gives the reports that follow."""
    slot = chance.choice(sorted(world.pods))
    if world.pods[slot].terminating:
        world.remove(slot)
        return []
    match chance.choice(
        ["ready"] * 5 + ["crash", "crash", "unready", "wait", "terminate", "remove"]
    ):
        case "ready":
            world.make_ready(slot)
            return [report(world, slot, "ContainerCrashed", cleared=True)] * chance.randint(0, 1)
        case "crash":
            world.crash(slot)
            return [report(world, slot, "ContainerCrashed")] * chance.randint(0, 1)
        case "unready" | "wait" as kind:
            world.set_status(slot, build.pod())
            return [
                report(world, slot, "PodStartupStalled" if kind == "wait" else "EngineNotReady")
            ]
        case fault:
            getattr(world, fault)(slot)
            return []


def random_manifest(chance, policy):
    roles = [
        role(name, replicas=chance.randint(1, 3), workers=chance.randint(0, 1))
        for name in "ab"[: chance.randint(1, 2)]
    ]
    return serving(
        "m",
        *roles,
        replicas=chance.randint(1, 3),
        recoveryPolicy=policy,
        rolloutStrategy=rolling(maxSurge=chance.randint(0, 1)),
        group={"restartGracePeriodSeconds": chance.choice([0, 20])},
    )


@pytest.mark.parametrize("policy", ["None", "RoleRecreate", "ServingGroupRecreate"])
def test_partial_plans_give_the_same_actions_times_and_status(policy):
    """Also through edits, writes that fail, and a cache that lags."""
    partial = 0
    for seed in range(25):
        chance = random.Random(seed)
        world = World(manifest := random_manifest(chance, policy))
        ours, whole = Serving(world, manifest), Serving(world, manifest, settles=False)
        reports = []
        for _ in range(120):
            if chance.random() < 0.02:
                manifest = random_manifest(chance, policy)
                world.edit(manifest)
                for holder in (ours, whole):
                    holder.edit(manifest, world.now)
            decided, wanted = ours.reconcile(reports), whole.reconcile(reports)
            assert wanted.groups is None
            assert ours.state.planner.layout == whole.state.planner.layout
            assert ours.status_state.tracker.failures == whole.status_state.tracker.failures
            assert (ours.status, ours.requeue_at) == (whole.status, whole.requeue_at)
            assert decided.create == wanted.create
            assert set(map(repr, decided.delete)) == set(map(repr, wanted.delete))
            partial += len(decided.layout.groups) < len(wanted.layout.groups)
            world.execute(decided, writes=chance.choice([None] * 9 + [0]))
            world.seconds += chance.choice([0, 1, 5])
            reports = disturb(world, chance) if world.pods else []
            world.deliver(chance.choice([None] * 9 + [0]))
    assert partial > 300


def test_a_crash_plans_one_group_however_many_others_have_failed():
    manifest = serving("m", replicas=200, group={"restartGracePeriodSeconds": 60})
    world = World(manifest)
    ours = Serving(world, manifest)
    world.execute(ours.reconcile())
    *others, last = sorted(world.pods)
    for slots in (others, [last]):
        for slot in slots:
            world.crash(slot)
        world.deliver()
        decided = ours.reconcile([report(world, slot, "ContainerCrashed") for slot in slots])
    assert list(decided.pods) == [last]
    assert ours.status.model_status.copies.failed_copies == 200
    assert ours.requeue_at == build.at(60)


def test_a_group_that_has_served_for_long_starts_its_back_off_anew():
    manifest = serving("m", role("a"), role("b"), recoveryPolicy="ServingGroupRecreate")
    world = World(manifest)
    ours = Serving(world, manifest)
    world.execute(ours.reconcile())
    world.tend()
    world.deliver()
    ours.reconcile()
    for _, replica in ours.state.planner.layout.replicas():
        replica.attempts = 5
    world.seconds += 24 * 3600
    first = min(world.pods)
    world.remove(first)
    world.deliver()
    failure = Failure("PodEvicted", "", "m-0-a-0-0", workload_uid=OWNER.uid)
    ours.reconcile([Report(failure)])
    assert [replica.attempts for _, replica in ours.state.planner.layout.replicas()] == [1, 1]


def test_only_the_groups_whose_pods_differ_count_as_changed_wherever_they_are_listed():
    world = World(manifest := serving("m", replicas=8))
    world.execute(Serving(world, manifest).reconcile())
    chance, seen, last = random.Random(1), ChildIndex(OWNER), {}
    for _ in range(200):
        slots = chance.sample(sorted(world.pods), chance.randint(6, 8))
        slots = sorted(slots) if chance.random() < 0.8 else slots
        kept = {slot: pod for slot, pod in last.items() if chance.random() < 0.8}
        now = {slot: kept.get(slot) or replace(world.pods[slot]) for slot in slots}
        differing = {slot.group for slot in world.pods if last.get(slot) is not now.get(slot)}
        assert seen.refresh({"Pod": now.values()}) == differing
        assert seen.pods() == now
        last = now


def test_the_next_failure_is_shown_whichever_group_recovers():
    manifest = serving("m", replicas=6, recoveryPolicy="None")
    for seed in range(5):
        world = World(manifest)
        ours = Serving(world, manifest)
        world.execute(ours.reconcile())
        failing = sorted(world.pods)
        for slot in random.Random(seed).sample(failing, 6):
            world.crash(slot)
            world.deliver()
            ours.reconcile([report(world, slot, "ContainerCrashed")])
        for slot in random.Random(seed + 5).sample(failing, 6):
            assert ours.status.failure.location == world.pods[failing[0]].name
            ours.reconcile([report(world, slot, "ContainerCrashed", cleared=True)])
            failing.remove(slot)
        assert ours.status.failure is None


def running(groups):
    world = World(manifest := serving("m", replicas=groups))
    ours = Serving(world, manifest)
    world.execute(ours.reconcile())
    world.tend()
    world.deliver()
    ours.reconcile()
    return world, ours


def test_the_status_follows_a_crash_and_its_end_without_another_plan():
    world, ours = running(2)
    world.crash(slot := min(world.pods))
    world.deliver()
    status = ours.update_status([report(world, slot, "ContainerCrashed")])
    assert (status.failure.reason, status.available_replicas) == ("ContainerCrashed", 1)
    world.make_ready(slot)
    world.deliver()
    status = ours.update_status()
    assert status.condition("Available").holds
    assert [entry.count for entry in status.recent_failures] == [1]


@pytest.mark.parametrize(("deleted", "ready"), [(True, 1), (False, 2)])
def test_a_pod_that_leaves_the_cache_counts_as_gone_only_if_it_was_deleted(deleted, ready):
    world, ours = running(2)
    slot = min(world.pods)
    if deleted:
        ours.status_state.note_deletion(world.pods[slot])
    world.remove(slot)
    world.deliver()
    assert ours.update_status().available_replicas == ready


def test_the_status_keeps_its_generation_until_an_edit_has_been_planned():
    world, ours = running(2)
    ours.edit(serving("m", replicas=3), world.now)
    assert ours.update_status().observed_generation == 1
    ours.reconcile()
    assert ours.status.observed_generation == 2


@pytest.mark.parametrize(
    "manifest",
    [
        serving("m", replicas=600),
        serving("m", role(replicas=600)),
        serving("m", role(replicas=100, workers=1), replicas=3),
    ],
    ids=["groups", "replicas", "both"],
)
def test_a_large_model_is_planned_a_little_ahead_of_its_pods_and_gets_them_all(manifest):
    world = World(manifest)
    assert len(world.plan().create) <= 400
    assert len(world.plan().create) <= 400
    assert world.plan().requeue_at is None
    world.converge()
    assert len(world.pods) == 600


def test_many_groups_that_need_no_pods_are_on_standby():
    world = World(manifest := serving("m", role(replicas=0), replicas=20_000))
    ours = Serving(world, manifest)
    ours.reconcile()
    assert ours.reconcile().is_empty
    assert len(ours.state.planner.layout.groups) == 256
    assert ours.status.condition("Available").holds
