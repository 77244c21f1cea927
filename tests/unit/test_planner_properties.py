"""Drives the planner with edits, failures, deletions, late events, failed writes and restarts."""

import copy
from collections import defaultdict

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from plainserve.api import labels, names
from plainserve.api.status import UpdateStep
from plainserve_serving.planner import last_group
from tests.support import pods as build
from tests.support.manifests import role, rolling, serving
from tests.support.simulation import World

CHOICE = st.integers(0, 99)
REFUSALS = ["1 Too many pods", "1 node(s) didn't match Pod's node affinity/selector"]


@st.composite
def specs(draw):
    by_role, has_limit = draw(st.booleans()), draw(st.booleans())
    roles = []
    for name in draw(st.sampled_from([["a"], ["a"], ["a", "b"], ["b", "a"]])):
        limits = {"partition": draw(st.sampled_from([0, 0, 1]))}
        limits |= {"maxUnavailable": draw(st.integers(1, 2))} if has_limit else {}
        count, workers, version = (
            draw(st.sampled_from([1, 1, 2, 3, 0])),
            draw(st.integers(0, 1)),
            draw(st.integers(1, 3)),
        )
        roles.append(
            role(
                name, version=version, workers=workers, replicas=count, **limits if by_role else {}
            )
        )
    surge = draw(st.integers(0, 2))
    pace = {"maxSurge": surge, "maxUnavailable": draw(st.integers(0 if surge else 1, 2))}
    by_group = rolling(partition=draw(st.sampled_from([0, 0, 1, 2])), **pace if has_limit else {})
    policies = ["None", "RoleRecreate"] + ([] if by_role else ["ServingGroupRecreate"])
    return serving(
        "m",
        *roles,
        replicas=draw(st.sampled_from([3, 2, 1, 4, 0] if has_limit else [1, 1, 2, 3, 0])),
        recoveryPolicy=draw(st.sampled_from(policies)),
        rolloutStrategy={"type": "RoleRollingUpdate"} if by_role else by_group,
    )


def most_groups(target):
    return target.count + (1 if target.surges else target.max_surge)


def role_hash(pod):
    return pod.metadata.labels[labels.ROLE_TEMPLATE_HASH]


def whole_replicas(pods, sizes, doomed):
    """The role replicas whose pods are all there and Ready, worked out without the planner."""
    by_replica = defaultdict(list)
    for slot, pod in pods.items():
        by_replica[slot[:3]].append(pod)
    return {
        key
        for key, found in by_replica.items()
        if len(found) == sizes[role_hash(found[0])]
        and all(p.ready and not p.terminating and p.uid not in doomed for p in found)
    }


class Planner(RuleBasedStateMachine):
    @initialize(manifest=specs())
    def start(self, manifest):
        self.world, self.manifest, self.sizes = World(manifest), manifest, {}
        self.doomed = set()
        """Pods that this run of serving has decided to delete, whether or not it has yet."""
        self.apply(manifest)
        self.world.converge()

    def apply(self, manifest):
        self.manifest = manifest
        self.world.edit(manifest)
        self.sizes |= {
            template.hash: template.size for template in self.world.spec.revision.roles.values()
        }

    @rule(manifest=specs())
    def replace_spec(self, manifest):
        self.apply(manifest)

    @rule(which=CHOICE, version=st.integers(1, 3))
    def change_image(self, which, version):
        manifest = copy.deepcopy(self.manifest)
        roles = manifest["spec"]["template"]["roles"]
        roles[which % len(roles)]["entryTemplate"] = role(version=version)["entryTemplate"]
        self.apply(manifest)
        self.reconcile(None)

    @precondition(lambda self: self.world.pods)
    @rule(
        which=CHOICE,
        fault=st.sampled_from(["crash", "terminate", "remove", "end", "unready", "make_ready"]),
    )
    def touch_pod(self, which, fault):
        slot = sorted(self.world.pods)[which % len(self.world.pods)]
        if self.world.pods[slot].ended and fault not in ("terminate", "remove"):
            return
        if fault in ("end", "unready"):
            self.world.set_status(slot, build.pod(phase="Failed" if fault == "end" else "Running"))
        else:
            getattr(self.world, fault)(slot)

    @rule(message=st.sampled_from(REFUSALS), version=st.integers(4, 5))
    def update_without_room(self, message, version):
        self.change_image(0, version)
        for slot, pod in list(self.world.pods.items()):
            if not pod.status.conditions:
                self.world.refuse(slot, message)
        self.world.deliver()
        for seconds in (0, 200, 5):
            self.world.seconds += seconds
            self.reconcile(None)

    @rule(count=st.none() | st.integers(1, 4))
    def deliver_events(self, count):
        self.world.deliver(count)

    @rule()
    def make_progress(self):
        self.world.tend()
        self.world.deliver()
        self.reconcile(None)

    @rule(seconds=st.sampled_from([1, 6, 30, 400]))
    def pass_time(self, seconds):
        self.world.seconds += seconds

    @rule()
    def restart(self):
        self.world.restart()
        self.doomed = set()

    @rule(writes=st.none() | st.integers(0, 3))
    def reconcile(self, writes):
        world = self.world
        seen, before = world.seen(), world.layout
        untouched = copy.deepcopy(before)
        decided = world.plan()
        assert before == untouched, "the planner changed its input"
        going = {deletion.pod.uid for deletion in decided.delete}
        self.check_budget(seen, going, before, decided)
        self.check_surge(seen, before, decided)
        self.check_partition(before, decided)
        self.check_last_group(seen, going, before, decided)
        self.doomed |= going
        world.execute(decided, writes)

    def check_surge(self, seen, before, decided):
        target, had = self.world.spec.groups, {slot.group for slot in seen} | set(before.groups)
        if set(decided.layout.groups) - had:
            assert len(decided.layout.groups) <= most_groups(target)

    def check_last_group(self, seen, going, before, decided):
        """By default, a sound model goes down only after the status has said that it will."""
        spec = self.world.spec
        policies = spec.roles.values() if spec.by_role else [spec.groups]
        counts = [spec.groups.count, *(target.count for target in spec.roles.values())]
        if not all(target.keeps_last for target in policies) or not all(counts):
            return
        had, has = (
            whole_replicas(seen, self.sizes, doomed)
            for doomed in (self.doomed, self.doomed | going)
        )

        def serving(replicas):
            roles = [(key[0], key[1]) for key in replicas]
            return {g for g, _ in roles if {r for n, r in roles if n == g} == set(spec.roles)}

        if any(self.was_sound(g, seen, before, had) for g in serving(had)) and not serving(has):
            is_scale_down = spec.groups.partition or any(t.partition for t in policies)
            step = last_group.step_of(before, decided.context).step
            assert step is UpdateStep.IN_PLACE or is_scale_down or decided.recreations

    def check_partition(self, before, decided):
        """What a partition protects, and is still there, keeps its templates."""
        spec = self.world.spec
        if spec.by_role:
            protected = [
                names.Slot(group.ordinal, name, ordinal, 0)
                for group in before.members()
                for name, target in spec.roles.items()
                for ordinal in sorted(group.of_role(name))[: target.partition]
            ]
        else:
            first = {group.ordinal for group in before.members()[: spec.groups.partition]}
            protected = [slot for slot, _ in before.replicas() if slot.group in first]
        for slot in protected:
            after = decided.layout.replica(slot)
            assert after is None or after.role_hash == before.replica(slot).role_hash

    def check_budget(self, seen, going, before, decided):
        """Whole replicas may go only to a scale-down, to recovery, or within the budget."""
        spec = self.world.spec
        had, has = (
            whole_replicas(seen, self.sizes, doomed)
            for doomed in (self.doomed, self.doomed | going)
        )
        if spec.by_role:
            for group, name, _ in had - has:
                if name in spec.roles and decided.layout.groups[group] in decided.layout.members():
                    target = spec.roles[name]
                    left = sum(key[:2] == (group, name) for key in has)
                    assert left >= target.count - target.max_unavailable or self.scaled_down(
                        seen, before, group, name
                    )
            return

        def serving_groups(replicas):
            by_group = defaultdict(set)
            for group, name, _ in replicas:
                by_group[group].add(name)
            return by_group

        if len({slot.group for slot in seen} | set(before.groups)) > most_groups(spec.groups):
            return
        was, now = serving_groups(had), serving_groups(has)
        updated = [g for g in was if g not in now and self.was_sound(g, seen, before, had)]
        if updated and not self.lost_surge(decided, before, seen):
            assert len(now) >= spec.groups.count - spec.groups.max_unavailable

    def was_sound(self, group, seen, before, had):
        """Nothing was wrong with the group, so recovery had no business with it."""
        known = before.groups.get(group)
        replicas = {slot[:3] for slot in seen if slot.group == group} | {
            (group, *key) for key in (known.replicas if known else ())
        }
        pods = [pod for slot, pod in seen.items() if slot.group == group]
        roles = {key[1] for key in replicas}
        revision = self.world.revisions.get(pods[0].metadata.labels[labels.REVISION])
        complete = revision is not None and roles == set(revision.roles)
        scaled_to_zero = any(
            name in self.world.spec.roles and not self.world.spec.roles[name].count
            for name in roles
        )
        return replicas <= had and complete and not scaled_to_zero

    def lost_surge(self, decided, before, seen):
        """Groups above the count were removed while protected ones had to stay: a scale-down."""
        members = {g.ordinal for g in before.members()} or {slot.group for slot in seen}
        return self.world.spec.groups.partition and len(members) > len(decided.layout.members())

    def scaled_down(self, seen, before, group, name):
        known = before.groups.get(group)
        ordinals = {s.replica for s in seen if s[:2] == (group, name)} | set(
            known.of_role(name) if known else ()
        )
        return len(ordinals) > self.world.spec.roles[name].count

    @invariant()
    def no_role_replica_mixes_revisions(self):
        hashes = defaultdict(set)
        for slot, pod in self.world.pods.items():
            hashes[slot[:3]].add(role_hash(pod))
        assert all(len(found) == 1 for found in hashes.values())

    def teardown(self):
        if not hasattr(self, "world"):
            return
        world, spec = self.world, self.world.spec
        world.converge()
        self.no_role_replica_mixes_revisions()
        assert all(pod.ready and not pod.terminating for pod in world.pods.values())
        groups = world.layout.members()
        assert len(groups) == len(world.layout.groups) == spec.groups.count
        whole = whole_replicas(world.pods, self.sizes, set())
        assert whole == {slot[:3] for slot in world.pods}
        for group in groups[0 if spec.by_role else spec.groups.partition :]:
            assert {key[1] for key in whole if key[0] == group.ordinal} <= set(spec.roles)
            for name, target in spec.roles.items():
                ordinals = sorted(key[2] for key in whole if key[:2] == (group.ordinal, name))
                assert len(ordinals) == target.count
                for ordinal in ordinals[target.partition if spec.by_role else 0 :]:
                    assert spec.is_current(
                        name, role_hash(world.pods[names.Slot(group.ordinal, name, ordinal, 0)])
                    )
        # A restart in a steady state finds nothing to do.
        world.restart()
        decided = world.plan()
        assert (decided.create, decided.delete) == ([], [])


TestPlanner = Planner.TestCase
# Shrinking these runs takes many minutes.
TestPlanner.settings = settings(phases=[Phase.generate], max_examples=300, stateful_step_count=40)
