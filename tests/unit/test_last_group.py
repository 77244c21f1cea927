"""An update keeps the last group that serves, on a simulated node with a few GPUs."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import pytest

from plainserve.api import labels, names
from plainserve.api.names import Slot
from plainserve.api.status import UpdateStep
from plainserve.failure import Failure
from plainserve_serving.planner import last_group
from plainserve_serving.planner.plan import plan
from plainserve_serving.spec import read_spec
from tests.support import pods as build
from tests.support.manifests import role, rolling, serving
from tests.support.simulation import World
from tests.support.updates import Model

BY_ROLE = {"type": "RoleRollingUpdate"}
OLD, NEW = Slot(0, "a", 0, 0), Slot(1, "a", 0, 0)
FULL = "0/1 nodes are available: 1 Insufficient example.com/gpu."
NO_MATCH = "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector."
QUOTA = "exceeded quota: q, requested: pods=1, used: pods=1, limited: pods=1"
LOAD_SECONDS = 8


def model(version=1, roles="a", *, workers=0, each=1, **spec):
    """Each pod needs one GPU."""
    specs = [role(name, version=version, workers=workers, replicas=each) for name in roles]
    for found, field in itertools.product(specs, ("entryTemplate", "workerTemplate")):
        for container in found.get(field, {}).get("spec", {}).get("containers", ()):
            container["resources"] = {"limits": {"example.com/gpu": "1"}}
    return serving("m", *specs, **spec)


class Second(NamedTuple):
    """How things stood after one second."""

    serving: int
    pods: int
    step: UpdateStep
    detail: str
    has_failed: bool
    is_stranded: bool


class Node(World):
    """A scheduler, a kubelet and an extractor."""

    def __init__(self, manifest, gpus):
        super().__init__(manifest)
        self.gpus, self.refusal, self.cause = gpus, "", ""
        self.loads = self.reports = True
        self.drain_seconds, self._due = 2, {}
        self.run(20)

    def run(self, seconds):
        return [self._tick() for _ in range(seconds)]

    def versions(self):
        return {slot: pod.metadata.labels[labels.REVISION] for slot, pod in self.pods.items()}

    def is_updated(self):
        wanted = self.spec.groups.count * sum(
            policy.count * self.spec.revision.roles[name].size
            for name, policy in self.spec.roles.items()
        )
        ready = [slot for slot, pod in self.pods.items() if pod.ready]
        revisions = set(self.versions().values())
        return (len(ready), len(self.pods), revisions) == (
            wanted,
            wanted,
            {self.spec.revision.name},
        )

    def _tick(self):
        self.seconds += 1
        for slot, pod in sorted(self.pods.items()):
            self._tend(slot, pod)
        self.failures = {
            slot: failure
            for slot, failure in self.failures.items()
            if slot in self.pods and self.pods[slot].uid == failure.pod_uid
        }
        context = self.step().context
        layout, failures = self.layout, self.failures | self.rejections
        expected = last_group.awaiting_room(failures, layout, context)
        return Second(
            self._serving_groups(),
            len(self.pods),
            *last_group.step_of(layout, context),
            any(map(layout.replica, failures.keys() - expected)),
            any(last_group.is_stranded(slot, f, layout) for slot, f in failures.items()),
        )

    def _serving_groups(self):
        up = {slot: pod.ready and not pod.terminating for slot, pod in self.pods.items()}
        whole = {s[:2] for s in up if all(ready for t, ready in up.items() if t[:3] == s[:3])}
        groups = {group for group, _ in whole}
        return sum(all((group, name) in whole for name in self.spec.roles) for group in groups)

    def _tend(self, slot, pod):
        if pod.terminating:
            drain = self.drain_seconds if pod.scheduled else 0
            if self._due.setdefault(("end", pod.uid), self.seconds + drain) <= self.seconds:
                self.remove(slot)
        elif not pod.scheduled:
            self._schedule(slot, pod)
        elif self.loads and not pod.ready and self._due[pod.uid] <= self.seconds:
            self.make_ready(slot)

    def _schedule(self, slot, pod):
        if not self.refusal and sum(p.scheduled for p in self.pods.values()) < self.gpus:
            self.set_status(slot, build.pod())
            self._due[pod.uid] = self.seconds + LOAD_SECONDS
            self.failures.pop(slot, None)
            return
        if not pod.status.conditions:
            self.refuse(slot, self.refusal or FULL)
        if self.reports:
            self.report(slot, "PodSchedulingFailed", cause=self.cause)

    def report(self, slot, reason, **fields):
        pod = self.pods[slot]
        version = pod.metadata.resource_version
        self.failures[slot] = Failure(
            reason, "", pod.name, pod_uid=pod.uid, resource_version=version, **fields
        )


def updating(gpus, **shape):
    node = Node(model(**shape), gpus)
    node.edit(model(2, **shape))
    return node


def first_down(seconds):
    return next(n for n, second in enumerate(seconds) if not second.serving)


SHAPES = [
    ({}, 1),
    ({"workers": 1}, 2),
    ({"roles": "ab"}, 2),
    ({"each": 2, "recoveryPolicy": "ServingGroupRecreate"}, 2),
    ({"rolloutStrategy": rolling(maxSurge=1)}, 1),
    ({"rolloutStrategy": BY_ROLE}, 1),
    ({"rolloutStrategy": BY_ROLE, "workers": 1}, 2),
    ({"rolloutStrategy": BY_ROLE, "roles": "ab"}, 2),
]


@pytest.mark.parametrize(("shape", "size"), SHAPES)
def test_with_room_the_model_serves_throughout(shape, size):
    node = updating(2 * size, **shape)
    seconds = node.run(20)
    assert min(second.serving for second in seconds) == 1
    assert seconds[0].step is UpdateStep.SURGE
    assert node.is_updated()


@pytest.mark.parametrize(("shape", "size"), SHAPES)
def test_without_room_the_status_says_first_that_the_model_will_be_down(shape, size):
    node = updating(size, **shape)
    seconds = node.run(80)
    down = first_down(seconds)
    assert down == 59
    assert seconds[down - 1].step is UpdateStep.IN_PLACE
    assert "free example.com/gpu" in seconds[down - 1].detail
    assert "the model will be down" in seconds[1].detail
    assert {second.step for second in seconds if not second.serving} == {UpdateStep.IN_PLACE}
    assert not any(second.has_failed or second.is_stranded for second in seconds)
    assert node.is_updated()


def test_a_pod_without_gpus_gives_an_autoscaler_less_time():
    node = Node(serving("m", role("a")), 1)
    node.edit(serving("m", role("a", version=2)))
    assert first_down(node.run(30)) == 24


def test_room_for_a_part_of_the_group_is_no_room():
    node = updating(3, workers=1)
    assert first_down(node.run(80)) == 59
    assert node.is_updated()


def test_a_part_that_can_serve_loads_before_the_old_group_makes_way():
    node = updating(4, each=3)
    node.loads = False
    seconds = node.run(70)
    node.loads = True
    seconds += node.run(30)
    assert all(second.serving and not second.has_failed for second in seconds)
    assert not any("down" in second.detail for second in seconds[2:])
    assert node.is_updated()


def test_an_edit_while_the_old_group_drains_still_expects_the_lack_of_room():
    node = updating(1)
    node.drain_seconds = 60
    node.run(62)
    node.edit(model(3))
    assert not any(second.has_failed for second in node.run(75))
    assert node.is_updated()


def test_one_spare_gpu_takes_two_roles_through_in_turn():
    node = updating(3, roles="ab", rolloutStrategy=BY_ROLE)
    node.loads = False
    seconds = node.run(70)
    node.loads = True
    seconds += node.run(30)
    assert all(second.serving and not second.has_failed for second in seconds)
    assert node.is_updated()


@pytest.mark.parametrize(("shape", "size"), [SHAPES[n] for n in (0, 1, 3, 6)])
@pytest.mark.parametrize("has_room", [True, False])
def test_a_restart_at_any_step_changes_no_outcome(shape, size, has_room):
    for killed_at in (0, 1, 5, 9, 10, 11) if has_room else (1, 57, 60, 61, 62, 63):
        node = updating(size * (1 + has_room), **shape)
        seconds = node.run(killed_at)
        node.restart()
        seconds += node.run(20 if has_room else 85 - killed_at)
        assert node.is_updated(), killed_at
        assert not any(second.is_stranded for second in seconds)
        if has_room:
            assert all(second.serving for second in seconds)
        else:
            assert seconds[first_down(seconds) - 1].step is UpdateStep.IN_PLACE


@pytest.mark.parametrize("strategy", [{}, BY_ROLE])
@pytest.mark.parametrize("roles", ["a", "ab"])
def test_several_groups_take_turns_under_their_own_ordinals(strategy, roles):
    node = updating(3 * len(roles), replicas=3, roles=roles, rolloutStrategy=strategy)
    slots, seconds = set(node.pods), node.run(45)
    assert min(second.serving for second in seconds) == 2
    assert {second.step for second in seconds} == {UpdateStep.ROLLING}
    assert (set(node.pods), node.is_updated()) == (slots, True)


@pytest.mark.parametrize("strategy", [{}, BY_ROLE])
def test_the_last_of_several_groups_stays_while_the_others_are_down(strategy):
    node = updating(2, replicas=2, rolloutStrategy=strategy, recoveryPolicy="None")
    node.crash(NEW)
    node.loads = False
    assert all(second.serving for second in node.run(90))


def test_a_role_that_the_edit_adds_does_not_make_the_groups_free_to_take():
    node = Node(model(replicas=3, rolloutStrategy=BY_ROLE), 6)
    node.edit(model(2, "ab", replicas=3, rolloutStrategy=BY_ROLE))
    for _ in range(45):
        node.run(1)
        assert (
            sum(s.role == "a" and p.ready and not p.terminating for s, p in node.pods.items()) > 1
        )
    assert node.is_updated()


@pytest.mark.parametrize("limits", [{"maxUnavailable": 1}, {"maxSurge": 0}])
def test_a_model_keeps_its_own_limits(limits):
    node = updating(2, rolloutStrategy=rolling(**limits))
    assert [deletion.pod.name for deletion in node.step().delete] == ["m-0-a-0-0"]
    assert max(second.pods for second in node.run(15)) == 1


def test_one_roles_limit_leaves_all_roles_as_they_were_unless_it_is_a_boosters_default():
    spec = serving("m", role("a", maxUnavailable=1), role("b"), rolloutStrategy=BY_ROLE)["spec"]
    for of_booster in (False, True):
        roles = read_spec("m", spec, of_booster=of_booster).roles
        assert {policy.keeps_last for policy in roles.values()} == {of_booster}


def test_a_surge_needs_no_longer_name():
    name = "m" * names.longest_serving_name(1, "a", 1, 0)
    read_spec(name, model()["spec"])
    node = Node(model(), 2)
    for version in range(2, 14):
        node.edit(model(version))
        node.run(14)
        assert {len(names.pod_name(name, slot)) for slot in node.pods} == {names.MAX_LABEL_LENGTH}


def test_it_waits_while_a_node_is_coming():
    node = updating(1)
    node.cause = "NodeProvisioning"
    seconds = node.run(200)
    assert "on its way" in seconds[-1].detail
    node.gpus = 2
    assert all(second.serving for second in seconds + node.run(15))
    assert node.is_updated()


def test_it_waits_while_the_scheduler_preempts_for_the_new_pod():
    node = updating(1)
    node.run(1)
    node.refuse(NEW, FULL, nominatedNodeName="node-2")
    assert all(second.serving for second in node.run(200))


def test_room_that_comes_after_the_notice_saves_the_old_group():
    node = updating(1)
    assert node.run(58)[-1].step is UpdateStep.IN_PLACE
    node.gpus = 2
    assert all(second.serving for second in node.run(15))
    assert node.is_updated()


def test_a_silent_extractor_only_delays_the_update():
    node = updating(1)
    node.reports = False
    assert first_down(node.run(130)) == 124


def test_the_old_group_does_not_make_way_for_a_mistake():
    node = updating(1)
    node.refusal = NO_MATCH
    assert all(second.serving and second.has_failed for second in node.run(200)[1:])


def test_nor_for_a_group_of_which_another_pod_has_failed():
    node = updating(3, workers=1)
    node.loads = False
    node.run(2)
    node.report(NEW, "ImagePullFailed")
    assert all(second.serving for second in node.run(200))


def test_a_pod_that_finds_no_room_after_the_old_one_has_gone_is_soon_given_up():
    node = updating(1)
    node.run(2)
    node.gpus = 0
    seconds = node.run(100)
    gone = next(n for n, second in enumerate(seconds) if second.pods == 1)
    assert [second.is_stranded for second in seconds].index(True) == gone + 30
    assert [second.has_failed for second in seconds].index(True) == gone + 30


def test_a_full_quota_needs_no_wait_for_a_node():
    node = updating(2)
    node.plan()
    node.rejections = {
        NEW: Failure("PodCreationFailed", "", "", evidence=QUOTA, cause="QuotaExceeded")
    }
    deleted = []
    for _ in range(6):
        node.seconds += 1
        deleted.append([deletion.pod.name for deletion in node.plan().delete])
    assert deleted == [[]] * 5 + [["m-0-a-0-0"]]


def test_nothing_starts_or_stops_while_the_update_may_not_go_on():
    node = updating(1)
    node.may_update = False
    assert {(second.serving, second.pods) for second in node.run(5)} == {(1, 1)}
    node.may_update = True
    node.run(57)
    node.may_update = False
    assert all(second.serving for second in node.run(100))


@pytest.mark.parametrize("strategy", [{}, BY_ROLE])
@pytest.mark.parametrize("gpus", [1, 2])
def test_a_return_to_the_old_revision_leaves_its_pod_alone(gpus, strategy):
    node = updating(gpus, rolloutStrategy=strategy)
    old = node.pods[OLD].uid
    node.run(3)
    node.edit(model(rolloutStrategy=strategy))
    node.run(5)
    assert [pod.uid for pod in node.pods.values()] == [old]


@pytest.mark.parametrize("strategy", [{}, BY_ROLE])
@pytest.mark.parametrize("then", [{"version": 3}, {"version": 2, "replicas": 2}])
def test_another_edit_during_the_surge_takes_nothing_down(then, strategy):
    node = updating(3, rolloutStrategy=strategy)
    node.run(3)
    node.edit(model(**then, rolloutStrategy=strategy))
    assert all(second.serving for second in node.run(40))
    assert node.is_updated()


def test_an_old_pod_that_is_lost_during_the_surge_returns_unless_room_is_short():
    for gpus, slots in ((2, {OLD, NEW}), (1, {NEW})):
        node = updating(gpus)
        node.loads = False
        node.run(3)
        node.terminate(OLD)
        node.run(6)
        assert set(node.pods) == slots


def test_a_lone_group_that_is_down_is_replaced_at_once():
    node = updating(2, recoveryPolicy="None")
    node.crash(OLD)
    node.step()
    assert max(second.pods for second in node.run(15)) == 1
    assert (set(node.pods), node.is_updated()) == ({OLD}, True)


@pytest.mark.parametrize("shape", [{}, {"replicas": 2}, {"rolloutStrategy": BY_ROLE}])
def test_the_last_old_pod_stays_while_callers_are_sent_to_its_revision(shape):
    node = updating(2, **shape)
    (old,) = set(node.versions().values())
    for _ in range(10):
        node.tend()
        node.deliver()
        layout, context = node.layout, (decided := node.plan()).context
        if [deletion.pod.name for deletion in decided.delete] == ["m-0-a-0-0"]:
            break
        node.execute(decided)
    held = plan(layout, node.seen(), replace(context, routed_revision=old))
    assert (bool(decided.delete), held.is_empty) == (True, True)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("zero", [{"replicas": 0}, {"each": 0}])
@pytest.mark.parametrize("partition", [2, "60%"])
def test_a_partition_outlasts_a_time_with_no_pods(partition, zero, restarts):
    shape = {"replicas": 3, "rolloutStrategy": rolling(partition=partition)}
    node = updating(3, **shape)
    node.run(15)
    before = node.versions()
    assert len(set(before.values())) == 2
    node.edit(model(2, **shape | zero))
    assert node.run(5)[-1].pods == 0
    if restarts:
        node.restart()
        node.run(1)
    node.edit(model(2, **shape))
    node.run(10)
    assert node.versions() == before


def test_so_does_that_of_a_role_beside_another_that_stays():
    def spec(version, count):
        roles = role("a", version=version, replicas=count, partition=2), role("b")
        return serving("m", *roles, rolloutStrategy=BY_ROLE)

    node, seen = Node(spec(1, 3), 4), []
    for count in (3, 0, 3):
        node.edit(spec(2, count))
        node.run(15)
        seen.append(node.versions())
    assert seen[0] == seen[2] != seen[1]


@pytest.mark.parametrize("limits", [{}, {"maxUnavailable": 1}])
def test_and_a_restore_without_status_at_zero_forgets_no_partition(limits):
    pace = rolling(partition=2, **limits)
    both = Model(model(replicas=3, rolloutStrategy=pace)).run()
    both.edit(model(2, replicas=3, rolloutStrategy=pace))
    before = both.run().running
    both.edit(model(2, replicas=0, rolloutStrategy=pace))
    both.wait(1000)
    both.restart(lose_status=True)
    both.settle()
    both.edit(model(2, replicas=3, rolloutStrategy=pace))
    assert both.run().running == before
    assert len(set(before)) == 2


@pytest.mark.parametrize("restarts", [False, True])
def test_an_update_that_finds_no_room_in_place_either_is_rolled_back_soon(restarts):
    both = Model(model()).run()
    old, new = both.spec.revision.name, both.edit(model(2))
    both.fail(NEW, "PodSchedulingFailed", "InsufficientGpu", evidence=FULL)
    both.wait(60)
    if restarts:
        both.restart()
        both.settle()
    both.wait(25)
    assert (both.running, both.status.failure) == ([(new, False)], None)
    assert both.status.model_status.update.step == UpdateStep.IN_PLACE
    both.wait(10)
    assert (both.run().running, both.reason) == ([(old, True)], "RolledBack")


def test_a_pod_that_names_a_full_node_is_tried_again_as_soon_as_the_old_one_has_gone():
    pinned = model(2)
    pinned["spec"]["template"]["roles"][0]["entryTemplate"]["spec"]["nodeName"] = "node-1"
    both = Model(model()).run()
    new = both.edit(pinned)
    for _ in range(2):
        refused = build.pod(phase="Failed", reason="OutOfcpu")
        both.fail(NEW, "NodeRejectedPod", like=refused, raw_reason="OutOfcpu")
        assert both.status.failure is None
    both.wait(6)  # its back-off would last 11 s
    assert [pod.ended for pod in both.pods.values()] == [False]
    assert both.run().running == [(new, True)]


def test_a_volume_has_longer_to_follow_than_a_pod_has_to_be_placed():
    def with_claim(version):
        manifest, claim = model(version), {"persistentVolumeClaim": {"claimName": "cache"}}
        pod = manifest["spec"]["template"]["roles"][0]["entryTemplate"]["spec"]
        pod["volumes"] = [{"name": "cache"} | claim]
        return manifest

    both = Model(with_claim(1)).run()
    new = both.edit(with_claim(2))
    creating = build.pod(build.container(build.waiting("ContainerCreating")), phase="Pending")
    both.fail(NEW, "PodStartupStalled", "VolumeInUse", like=creating)
    both.wait(400)
    assert (both.running, both.status.failure) == ([(new, False)], None)
    both.wait(30)
    assert both.reason == "RolledBack"
