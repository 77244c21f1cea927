"""The trial's gate, the probation and the rollback, and that all of them outlive the status."""

import msgspec
import pytest
from msgspec.structs import replace

from plainserve.api import labels
from plainserve.api.status import Rollback
from plainserve.api.updates import Outcome
from plainserve.failure import Failure
from plainserve_serving.updates.trial import TrialResult, TrialState
from tests.support import pods as build
from tests.support.manifests import role, rolling, serving
from tests.support.updates import Model

RUNNING, PASSED = TrialResult(note="It pulls the image."), TrialResult(TrialState.PASSED)
NO_SECRET = TrialResult(
    TrialState.FAILED,
    Failure("ContainerConfigInvalid", "", "m-trial", cause="SecretMissing", hint="Create it."),
)
IN_PLACE = rolling(maxUnavailable=1) | {"autoRollback": True}
SURGE = rolling(maxUnavailable=0, maxSurge=1) | {"autoRollback": True}
BY_ROLE = {"type": "RoleRollingUpdate"}
DAY = 24 * 3600


def spec(version, replicas=1, **strategy):
    return serving("m", role(version=version), replicas=replicas, rolloutStrategy=strategy)


def good(*arguments, **strategy):
    model = Model(spec(1, *arguments, **strategy)).run()
    model.wait(601)
    return model, model.spec.revision.name


def crash_loop(model, revision, cause=""):
    model.fail(model.slot_of(revision), "ContainerCrashed", cause, restart_count=2)


def uids(model):
    return {pod.uid for pod in model.pods.values()}


def assert_outlives_the_status(model):
    before = uids(model), model.revision_writes, model.reason, model.status.rollback
    for lose_status in (False, True):
        model.restart(lose_status=lose_status)
        model.settle()
        assert (uids(model), model.revision_writes, model.reason, model.status.rollback) == before


def test_a_first_revision_costs_three_writes_and_is_good_only_after_its_probation():
    model = Model(spec(1, 3)).run()
    first = model.spec.revision.name
    assert (model.status.update, model.tried) == (None, set())
    model.wait(599)
    assert model.record(first).outcome is Outcome.SERVED
    model.wait(DAY)
    assert (model.record(first).outcome, model.revision_writes) == (Outcome.GOOD, 3)
    assert model.status.last_good_revision == first


@pytest.mark.parametrize(
    ("trial", "reason", "step"),
    [(RUNNING, "GroupsUpdating", "Trial"), (NO_SECRET, "TrialFailed", "")],
)
def test_until_a_trial_passes_repairs_and_scale_ups_use_the_templates_that_work(
    trial, reason, step
):
    model, old = good(2)
    model.trial = trial
    new = model.edit(spec(2, 3))
    model.terminate(min(model.pods))
    assert model.run().running == [(old, True)] * 3
    status, update = model.status, model.status.update
    assert (model.deleted, model.reason, status.holds("Available")) == ([], reason, False)
    assert (update.from_revision, update.to_revision, update.step) == (old, new, step)
    assert update.changes[0].after.startswith("localhost/engine-2")
    assert (status.current_revision, status.update_revision) == (old, new)
    assert (status.model_status.available, status.updated_replicas) == (True, 0)
    assert_outlives_the_status(model)

    model.trial = PASSED
    assert model.run().running == [(new, True)] * 3
    assert (model.reason, model.status.update) == ("AllGroupsReady", None)


def test_a_failed_trial_stands_through_its_retries_until_the_trial_is_switched_off():
    model, _ = good()
    model.trial = NO_SECRET
    new = model.edit(spec(2))
    writes, shown = model.revision_writes, model.status
    assert (shown.failure.cause, shown.failure.hint) == ("SecretMissing", "Create it.")
    for model.trial in (RUNNING, NO_SECRET):
        model.seconds += 60
        model.settle()
        assert (model.revision_writes, model.status) == (writes, shown)
    model.edit(spec(2, trial=False))
    assert model.run().running == [(new, True)]


def test_a_revert_after_a_failed_trial_changes_nothing_and_the_same_edit_is_tried_anew():
    model, old = good()
    model.trial = NO_SECRET
    new = model.edit(spec(2))
    model.edit(spec(1))
    assert (model.reason, model.record(old).outcome) == ("AllGroupsReady", Outcome.GOOD)
    model.trial = RUNNING
    model.edit(spec(2))
    assert (model.record(new).outcome, model.record(new).failure) == (Outcome.IN_TRIAL, None)
    assert (model.tried, model.deleted) == ({new}, [])


@pytest.mark.parametrize("case", ["nothing serves", "scaled to zero", "own limit"])
def test_no_trial(case):
    limits = rolling(maxUnavailable=1) if case == "own limit" else {}
    model = Model(spec(1, int(case != "scaled to zero"), **limits))
    model.settle() if case == "nothing serves" else model.run()
    new = model.edit(spec(2, **limits))
    assert (model.run().running, model.tried) == ([(new, True)], set())


def test_an_update_that_a_newer_edit_overtakes_goes_no_further_and_may_still_be_given_up():
    model, old = good(3)
    second = model.edit(spec(2, 3))
    model.trial = RUNNING
    model.edit(spec(3, 3))
    assert model.run().running == [(old, True), (old, True), (second, True)]
    crash_loop(model, second)
    assert model.run().running == [(old, True)] * 3
    assert (model.status.rollback, model.status.update.from_revision) == (None, old)


def test_an_overtaken_update_that_has_replaced_nothing_gives_its_extra_group_up():
    model, old = good()
    kept = uids(model)
    second = model.edit(spec(2))
    assert model.running == [(old, True), (second, False)]
    model.trial = NO_SECRET
    model.edit(spec(3))
    assert (model.run().running, model.reason) == ([(old, True)], "TrialFailed")
    assert (uids(model), model.status.update.from_revision) == (kept, old)
    assert_outlives_the_status(model)


def test_a_rollback_outlives_the_status():
    model, old = good()
    new = model.edit(spec(2))
    model.fail(model.slot_of(new), "ContainerCrashed", "UnknownFlag")
    assert (model.running, model.reason) == ([(old, True)], "RolledBack")
    assert (model.status.update.from_revision, model.status.last_good_revision) == (old, old)
    assert_outlives_the_status(model)


def test_a_rollback_is_neither_shown_nor_carried_out_before_it_is_stored():
    model, old = good(**IN_PLACE)
    new = model.edit(spec(2, **IN_PLACE))
    model.refuses_revisions = True
    model.fail(model.slot_of(new), "ContainerCrashed", "UnknownFlag")
    assert (model.running, model.status.rollback) == ([(new, False)], None)
    model.refuses_revisions = False
    assert model.run().running == [(old, True)]


def test_a_crash_loop_on_probation_returns_to_what_served_and_then_further_back():
    model, first = good()
    second = model.edit(spec(2))
    model.run().wait(14)
    third = model.edit(spec(3))
    model.run().wait(14)
    assert (model.reason, model.status.last_good_revision) == ("AllGroupsReady", second)
    model.restart(lose_status=True)
    crash_loop(model, third)
    assert model.run().running == [(second, True)]
    crash_loop(model, second)
    assert model.run().running == [(first, True)]
    rollback = model.status.rollback
    assert (rollback.failed_revision, rollback.restored_revision) == (third, first)
    assert_outlives_the_status(model)
    crash_loop(model, first)
    assert model.status.rollback == rollback


def test_two_revisions_that_both_fail_do_not_take_turns():
    model, _ = good()
    second = model.edit(spec(2))
    model.run()
    third = model.edit(spec(3))
    model.run()
    model.seconds += 5
    model.edit(spec(2))
    crash_loop(model.run(), second)
    crash_loop(model.run(), third)
    assert {revision for revision, _ in model.running} == {third}


def test_nothing_rolls_a_good_revision_back_and_time_alone_makes_none_good():
    for served, outcome in ((601, Outcome.GOOD), (14, Outcome.ROLLED_BACK)):
        model, _ = good()
        new = model.edit(spec(2))
        model.run().wait(served)
        model.set_status(model.slot_of(new), build.pod())
        model.settle()
        model.wait(DAY)
        crash_loop(model, new)
        assert model.record(new).outcome is outcome


@pytest.mark.parametrize(
    ("reason", "cause", "restarts"),
    [
        ("ContainerCrashed", "UnknownFlag", 0),
        ("ImagePullFailed", "ImageNotFound", 0),
        ("DownloaderFailed", "GatedModel", 5),
        ("PodSchedulingFailed", "InsufficientGpu", 0),
        ("ContainerCrashed", "GpuUnhealthy", 5),
    ],
)
def test_a_revision_that_has_served_is_not_blamed_for_this(reason, cause, restarts):
    model, _ = good()
    new = model.edit(spec(2))
    model.run().fail(model.slot_of(new), reason, cause, restart_count=restarts)
    assert model.record(new).outcome is Outcome.SERVED


@pytest.mark.parametrize(("groups", "most_failing"), [(1, 0), (2, 1), (5, 2)])
def test_on_probation_a_crash_loop_counts_only_where_most_replicas_fail(groups, most_failing):
    model, _ = good(groups)
    new = model.edit(spec(2, groups))
    slots = sorted(model.run().pods)
    for slot in slots[:most_failing]:
        model.fail(slot, "ContainerCrashed", restart_count=2)
        assert model.record(new).outcome is Outcome.SERVED
        # A replica that is Ready between its crashes speaks against the revision all the same.
        model.make_ready(slot)
        model.settle()
    model.fail(slots[-1], "ContainerCrashed", restart_count=2)
    assert model.record(new).outcome is Outcome.ROLLED_BACK


@pytest.mark.parametrize("restarts", [False, True])
def test_recreations_after_a_preemption_are_no_tries(restarts):
    def gang(version):
        return serving("m", role(version=version, workers=1))

    model = Model(gang(1)).run()
    new = model.edit(gang(2))
    worker = model.slot_of(new)
    entry = worker._replace(position=0)
    preempted = build.pod(phase="Failed", conditions=[build.condition("DisruptionTarget", True)])
    for crashes in (1, 2, 3):
        for _ in range(2):
            model.fail(worker, "PodPreempted", like=preempted, container="", exit_code=None)
            model.wait(301)
        if restarts:
            model.restart()
        model.fail(entry, "ContainerCrashed")
        assert (model.status.rollback is not None) is (crashes == 3)
        model.wait(301)


def test_a_rollback_to_a_revision_that_no_longer_starts_takes_no_group_that_serves():
    model, old = good(3)
    new = model.edit(spec(2, 3))
    for _ in range(2):
        model.make_ready(next(slot for slot, pod in model.pods.items() if not pod.ready))
        model.settle()
    crash = min(model.pods)
    model.fail(crash, "ContainerCrashed", restart_count=2)
    waiting = build.pod(build.container(build.waiting("ErrImagePull")), phase="Pending")
    model.fail(crash, "ImagePullFailed", "ImageNotFound", like=waiting, exit_code=None)
    model.restart(lose_status=True)
    model.settle()
    model.wait(DAY)
    assert model.running == [(old, False), (new, True), (new, True)]
    assert (model.reason, model.status.rollback.failed_revision) == ("ImagePullFailed", new)


def test_a_lack_of_room_for_a_scale_up_rolls_no_canary_back():
    strategy = rolling(partition=1) | {"rollbackAfterSeconds": 20}
    model, old = good(2, **strategy)
    new = model.edit(spec(2, 2, **strategy))
    model.run().edit(spec(2, 3, **strategy))
    model.fail(max(model.pods), "PodSchedulingFailed", "InsufficientGpu")
    model.restart(lose_status=True)
    model.settle()
    model.wait(DAY)
    assert model.running == [(old, True), (new, True), (new, False)]


@pytest.mark.parametrize(
    ("replicas", "strategy", "reason", "cause", "seconds"),
    [
        (1, IN_PLACE, "PodSchedulingFailed", "InsufficientGpu", 60),
        (1, IN_PLACE | {"rollbackAfterSeconds": 90}, "PodSchedulingFailed", "InsufficientGpu", 90),
        (2, IN_PLACE, "PodSchedulingFailed", "InsufficientGpu", 600),
        (1, SURGE, "PodSchedulingFailed", "InsufficientGpu", 600),
        (1, IN_PLACE, "PodSchedulingFailed", "NodeProvisioning", None),
        (1, SURGE, "ImagePullFailed", "RegistryRateLimited", None),
        (2, IN_PLACE, "ImagePullFailed", "RegistryRateLimited", None),
        (1, IN_PLACE, "ImagePullFailed", "RegistryRateLimited", 600),
        (1, IN_PLACE, "PodPreempted", "", None),
        (1, IN_PLACE, "NodeLost", "", None),
    ],
)
def test_how_long_a_new_pod_may_be_unable_to_start(replicas, strategy, reason, cause, seconds):
    model, _ = good(replicas, **strategy)
    new = model.edit(spec(2, replicas, **strategy))
    waiting = build.pod(build.container(build.waiting("Waiting")), phase="Pending")
    model.fail(model.slot_of(new), reason, cause, like=waiting, exit_code=None)
    model.wait((seconds or DAY) - 1)
    assert model.status.rollback is None
    model.wait(2)
    assert (model.status.rollback is not None) is (seconds is not None)


@pytest.mark.parametrize(("host", "rolled_back"), [("localhost", False), ("localhost:1", True)])
def test_an_unreachable_registry_is_blamed_on_the_edit_that_named_it(host, rolled_back):
    model, _ = good(**SURGE)
    manifest = spec(2, **SURGE)
    engine = manifest["spec"]["template"]["roles"][0]["entryTemplate"]["spec"]["containers"][0]
    engine["image"] = engine["image"].replace("localhost", host)
    new = model.edit(manifest)
    waiting = build.pod(build.container(build.waiting("ErrImagePull")), phase="Pending")
    model.fail(model.slot_of(new), "ImagePullFailed", "RegistryUnreachable", like=waiting)
    model.wait(DAY)
    assert (model.status.rollback is not None) is rolled_back


def test_a_failure_that_the_old_pods_have_too_rolls_nothing_back():
    model, old = good(3, **rolling(partition=2))
    new = model.edit(spec(2, 3, **rolling(partition=2)))
    for revision in (old, new):
        model.fail(model.slot_of(revision), "DownloaderFailed", "GatedModel")
    assert model.status.rollback is None


def test_an_edit_of_a_broken_model_is_not_rolled_back_to_that():
    model, old = good()
    crash_loop(model, old)
    new = model.edit(spec(2))
    crash_loop(model, new)
    assert (model.status.rollback, model.status.last_good_revision) == (None, "")
    assert model.status.update.from_revision == old


@pytest.mark.parametrize(("healthy", "rolled_back"), [(45, True), (601, False)])
def test_crashes_are_counted_anew_after_a_long_healthy_time(healthy, rolled_back):
    strategy = rolling(partition=1)
    model, _ = good(2, **strategy)
    manifest = spec(2, 2, **strategy)
    manifest["spec"]["recoveryPolicy"] = "None"
    slot = model.run().slot_of(model.edit(manifest))

    def crash_after(seconds, restarts):
        engine = build.container(build.running(model.seconds), restarts=restarts, ready=True)
        model.set_status(slot, build.pod(engine, ready=True, since=model.seconds))
        model.settle()
        model.wait(seconds)
        model.restart(lose_status=True)
        model.fail(slot, "ContainerCrashed", restart_count=restarts)

    for restarts in range(3):
        crash_after(healthy, restarts)
    assert (model.status.rollback is not None) is rolled_back
    if not rolled_back:
        crash_after(5, 3)
        assert model.status.rollback is None
        crash_after(5, 4)
        assert model.status.rollback is not None


def test_a_group_that_never_had_room_does_not_keep_a_revision_from_being_good():
    model, _ = good(2)
    new = model.edit(spec(2, 2))
    model.make_ready(model.slot_of(new))
    model.settle()
    model.edit(spec(2, 3))
    model.fail(max(model.pods), "PodSchedulingFailed", "InsufficientGpu")
    model.run().wait(601)
    assert model.running == [(new, True), (new, True), (new, False)]
    assert model.record(new).outcome is Outcome.GOOD


@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize("fails", [False, True])
def test_a_role_that_is_renamed_takes_no_model_down(groups, fails):
    def named(name):
        return serving("m", role(name, replicas=2), replicas=groups, rolloutStrategy=BY_ROLE)

    model = Model(named("a")).run()
    old, new = model.spec.revision.name, model.edit(named("b"))
    for _ in range(2 * groups):
        model.restart(lose_status=True)
        model.settle()
        assert model.status.model_status.available
        for slot in [slot for slot, pod in model.pods.items() if not pod.ready][:1]:
            if fails and slot.role == "b":
                model.fail(slot, "ContainerCrashed", "UnknownFlag")
            else:
                model.make_ready(slot)
    assert model.run().running == [(old if fails else new, True)] * 2 * groups


def test_nor_does_an_edit_that_overtakes_the_renaming():
    model = Model(serving("m", role("a"), replicas=2, rolloutStrategy=BY_ROLE)).run()
    old = model.spec.revision.name
    new = model.edit(serving("m", role("b"), replicas=2, rolloutStrategy=BY_ROLE))
    kept = model.pods[model.slot_of(old)].uid
    model.trial = NO_SECRET
    model.edit(serving("m", role("a", version=2), replicas=2, rolloutStrategy=BY_ROLE))
    model.fail(model.slot_of(new), "ContainerCrashed", "UnknownFlag")
    assert model.run().running == [(old, True)] * 2
    assert kept in uids(model)


def test_a_role_that_is_only_removed_restarts_no_other():
    model = Model(serving("m", role("a"), role("b"), rolloutStrategy=BY_ROLE)).run()
    kept = model.pods[min(model.pods)].uid
    model.edit(serving("m", role("a"), rolloutStrategy=BY_ROLE))
    assert uids(model.run()) == {kept}


def test_a_partition_keeps_its_revision_with_no_pod_and_no_status():
    strategy = rolling(partition=2, maxUnavailable=1)
    model, old = good(3, **strategy)
    new = model.edit(spec(2, 3, **strategy))
    model.run().edit(spec(2, 0, **strategy))
    model.restart(lose_status=True)
    model.settle()
    assert (model.pods, model.status.current_revision) == ({}, old)
    model.edit(spec(2, 3, **strategy))
    assert model.run().running == [(old, True), (old, True), (new, True)]


def test_the_last_ten_revisions_are_kept_and_the_one_that_serves():
    model, old = good()
    model.trial = NO_SECRET
    failed = [model.edit(spec(version)) for version in range(2, 14)]
    assert set(model.objects) == {f"m-{name}" for name in (old, *failed[-10:])}
    assert (model.status.update.from_revision, model.deleted) == (old, [])


def test_a_revision_that_is_only_history_pins_no_commit():
    model, old = good()
    model.put(model.objects[f"m-{old}"], {labels.MODEL_COMMIT: "a" * 40})
    model.edit(spec(2))
    for seconds, is_pinned in ((14, True), (601, False)):
        model.run().wait(seconds)
        assert (labels.MODEL_COMMIT in model.objects[f"m-{old}"].metadata.annotations) is is_pinned


def as_an_earlier_release_left_it(model):
    for stored in list(model.objects.values()):
        model.put(stored, {labels.UPDATE: None})
    model.restart()


def test_a_rollback_that_only_the_status_holds_is_stored_and_replaces_no_pod():
    model, old = good(**IN_PLACE)
    new = model.edit(spec(2, **IN_PLACE))
    model.fail(model.slot_of(new), "ContainerCrashed", "UnknownFlag")
    rollback, pods = model.run().status.rollback, uids(model)
    as_an_earlier_release_left_it(model)
    model.settle()
    assert_outlives_the_status(model)
    assert (model.status.rollback, uids(model)) == (rollback, pods)
    assert rollback == Rollback(new, old, rollback.time, rollback.failure)


@pytest.mark.parametrize("asked", [False, True])
def test_an_update_from_before_an_upgrade_is_rolled_back_only_on_request(asked):
    model, _ = good(2, trial=False)
    new = model.edit(spec(2, 2, trial=False))
    as_an_earlier_release_left_it(model)
    model.edit(spec(2, 2, **({"autoRollback": True} if asked else {})))
    model.fail(model.slot_of(new), "ContainerCrashed", "UnknownFlag")
    assert (model.status.rollback is not None, model.tried) == (asked, set())


@pytest.mark.parametrize("lose_status", [False, True])
def test_the_first_edit_after_an_upgrade_is_guarded(lose_status):
    model, old = good()
    as_an_earlier_release_left_it(model)
    model.restart(lose_status=lose_status)
    new = model.edit(spec(2))
    model.fail(model.slot_of(new), "ContainerCrashed", "UnknownFlag")
    assert (model.tried, model.running) == ({new}, [(old, True)])
    assert model.record(old).outcome is Outcome.GOOD


@pytest.mark.parametrize(
    "spoilt",
    [
        {"outcome": "Later"},
        {"began": "2026-01-01T00:00:00"},
        {"restoredRevision": "own"},
        {"restoredRevision": "x"},
    ],
    ids=str,
)
def test_a_record_that_someone_has_spoilt_harms_no_model_that_serves(spoilt):
    model, own = good()
    record = msgspec.to_builtins(replace(model.record(own), outcome=Outcome.ROLLED_BACK)) | spoilt
    text = msgspec.json.encode(record).decode().replace('"own"', f'"{own}"')
    model.put(model.objects[f"m-{own}"], {labels.UPDATE: text})
    model.restart()
    model.settle()
    assert (model.reason, model.deleted) == ("AllGroupsReady", [])


def test_a_backup_whose_record_is_older_than_its_pods_deletes_none():
    model, _ = good()
    model.trial = RUNNING
    new = model.edit(spec(2))
    saved = dict(model.objects)
    model.trial = PASSED
    pods = uids(model.run())
    model.objects, model.trial = saved, NO_SECRET
    model.restart(lose_status=True)
    assert (uids(model.run()), model.record(new).outcome) == (pods, Outcome.SERVED)


def test_the_history_makes_way_under_a_full_quota():
    model, _ = good()
    for version in (2, 3):
        newest = model.edit(spec(version))
        model.run().wait(601)
    assert len(model.objects) == 3
    model.state.refused_revisions = {"next": Failure("", "", "", cause="QuotaExceeded")}
    model.edit(spec(3))
    assert set(model.objects) == {f"m-{newest}"}


@pytest.mark.parametrize(
    ("replicas", "strategy"),
    [(1, {}), (3, {}), (1, IN_PLACE), (3, IN_PLACE), (1, BY_ROLE), (3, BY_ROLE)],
)
def test_a_restart_without_status_at_any_step_deletes_no_pod_that_is_needed(replicas, strategy):
    def run(model, bad, restart_at):
        for step in range(16):
            if step == restart_at:
                model.restart(lose_status=True)
            model.reconcile()
            for slot, pod in list(model.pods.items()):
                if pod.metadata.labels[labels.REVISION] == bad and not pod.terminating:
                    model.fail(slot, "ContainerCrashed", "UnknownFlag", settles=False)
                elif not pod.ready and not pod.terminating:
                    model.make_ready(slot)

    costs = []
    for restart_at in (None, *range(10)):
        model, old = good(replicas, **strategy)
        run(model, model.edit(spec(2, replicas, **strategy), settles=False), restart_at)
        assert (model.running, model.reason) == ([(old, True)] * replicas, "RolledBack")
        costs.append(len({pod.uid for pod in model.deleted if pod.ready}))
    assert max(costs) == costs[0]
