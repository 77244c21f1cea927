"""Which pods a trial runs, and what their states say about an edit."""

import msgspec
import pytest
from msgspec.structs import replace

from plainserve.api import labels
from plainserve.api.meta import Object, ObjectMeta
from plainserve.api.names import slot_of
from plainserve.api.status import Progress, Stage
from plainserve.engines.trial import REFUSED
from plainserve.failure.status import info_of
from plainserve_extractor.public import Thresholds, classify, step_of
from plainserve_serving.manifests.trial_checks import CHECKS, Check, Subject
from plainserve_serving.spec import read_spec
from plainserve_serving.updates import trial
from plainserve_serving.updates.trial import Observed, TrialState, judge, judge_pod
from plainserve_serving.updates.trial_plan import MOST_PODS, trial_pods
from tests.support import manifests, pods
from tests.support.manifests import role
from tests.support.pods import condition, container, exited, recording, running, waiting

RUNNING, PASSED, FAILED, SKIPPED = TrialState
LONG = 3600
BAD_FLAG = "error: invalid argument: --ctx-sise"
DOWNLOADER = "m-model-downloader"
SUBJECTS = {"engine": Subject.COMMAND, DOWNLOADER: Subject.WEIGHTS}


def as_trial(pod):
    names = [c.name for c in pod.status.container_statuses if c.name in SUBJECTS] or ["engine"]
    checks = msgspec.json.encode({name: Check(SUBJECTS[name]) for name in names}).decode()
    metadata = replace(
        pod.metadata, name="m-trial-1", labels={labels.TRIAL_OF: "m"}, annotations={CHECKS: checks}
    )
    return replace(pod, metadata=metadata)


def trial_pod(*containers, **fields):
    spec = {"containers": [{"name": c["name"]} for c in containers]} | fields.pop("spec", {})
    return as_trial(pods.pod(*containers, spec=spec, **fields))


def observed(pod, **fields):
    """With what the real extractor says of it."""
    history = classify(None, pod, pod.metadata.creation_timestamp, Thresholds())
    return Observed(pod, history.failure, **fields)


def recorded(name):
    return observed(as_trial(recording(name)[-1][1]))


def pull_error(text):
    return trial_pod(container(waiting("ErrImagePull", text)))


def downloader(state):
    return container(state, name=DOWNLOADER)


def passed(name="engine"):
    return container(exited(1, 0, "Completed"), name=name)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("image-not-found", "ImageNotFound"),
        ("image-forbidden", "ImageAccessDenied"),
        ("image-name-invalid", "ImageNameInvalid"),
        ("init-image-not-found", "ImageNotFound"),
        ("missing-secret", "SecretMissing"),
        ("missing-pvc", "VolumeClaimMissing"),
        ("must-not-run-as-root", "RunAsRootForbidden"),
    ],
)
def test_a_fault_that_the_models_pods_would_meet_fails_at_once(name, cause):
    result = judge_pod(recorded(name), 0)
    assert (result.state, result.failure.cause) == (FAILED, cause)


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("insufficient-gpu", "its pod got no node (0/1 nodes are available"),
        ("unbound-pvc", "its pod got no node"),
        ("scheduling-gate", "its pod got no node"),
        ("scheduler-absent", "no scheduler answered"),
        ("runtime-handler-absent", "the kubelet did not start its pod"),
        ("still-loading", "it did not end"),
    ],
)
def test_any_other_hold_up_is_waited_for_and_then_left_unchecked(name, why):
    assert judge_pod(recorded(name), 9).state == RUNNING
    result = judge_pod(recorded(name), LONG)
    assert result.state == SKIPPED
    assert f'did not check the command line of container "engine", because {why}' in result.note


@pytest.mark.parametrize(
    ("pod", "why"),
    [
        (trial_pod(container(exited(1, 137, "OOMKilled"))), "the check ran out of memory"),
        (trial_pod(container(exited(1, message=BAD_FLAG))), f"could not tell ({BAD_FLAG})"),
        (trial_pod(container(exited(1, message="cannot tell: no vllm"))), "tell (no vllm)."),
        (trial_pod(container(exited(1, message="token=hf_" + "a" * 34))), "could not tell"),
        (as_trial(recording("kubelet-rejects-cpu")[-1][1]), "its pod was stopped (Pod was"),
        (as_trial(recording("deadline-exceeded")[-1][1]), "its pod was stopped"),
    ],
)
def test_a_check_that_ends_without_an_answer_blocks_nothing(pod, why):
    result = judge_pod(observed(pod), 0)
    assert result.state == SKIPPED
    assert why in result.note
    assert "hf_aaa" not in result.note


@pytest.mark.parametrize(
    ("text", "on_models_node", "state"),
    [
        ("dial tcp 10.0.0.9:443: i/o timeout", True, SKIPPED),
        ("unexpected status: 503 Service Unavailable", True, SKIPPED),
        ("429 Too Many Requests", True, SKIPPED),
        ("dial tcp: lookup registry.example: server misbehaving", True, SKIPPED),
        ("dial tcp: lookup regstry.example: no such host", False, FAILED),
        ("tls: failed to verify certificate: x509: unknown authority", False, FAILED),
        ("no match for platform in manifest: not found", True, FAILED),
        ("no match for platform in manifest: not found", False, SKIPPED),
    ],
)
def test_only_a_pull_error_that_would_recur_fails(text, on_models_node, state):
    seen = observed(pull_error(text), on_models_node=on_models_node)
    assert judge_pod(seen, 20).state == (FAILED if state == FAILED else RUNNING)
    assert judge_pod(seen, LONG).state == state


def test_a_refusal_is_found_beside_checks_that_have_passed_or_could_not_tell():
    refusal = container(exited(1, REFUSED, message=BAD_FLAG))
    for other in (passed(DOWNLOADER), downloader(exited(1)), downloader(running(0))):
        failure = judge_pod(observed(trial_pod(other, refusal)), 0).failure
        assert (failure.container, failure.cause) == ("engine", "UnknownFlag")
        assert failure.message.startswith(f'm-trial-1: container "engine" would fail: {BAD_FLAG}')


def test_the_nearest_flag_is_named_once():
    text = f"{BAD_FLAG} (did you mean --ctx-size?)"
    failure = judge_pod(observed(trial_pod(container(exited(1, REFUSED, message=text)))), 0).failure
    assert f"{BAD_FLAG}. Did you mean --ctx-size? " in failure.message


def test_the_weights_fail_under_the_downloaders_reason():
    text = "plainserve-download: error: [ModelNotFound] no such repository"
    pod = trial_pod(downloader(exited(1, REFUSED, message=text)), passed())
    failure = judge_pod(observed(pod), 0).failure
    assert (failure.reason, failure.cause) == ("DownloaderFailed", "ModelNotFound")


def test_without_the_extractor_a_refusal_still_fails_and_a_pull_error_does_not_block():
    refused = Observed(trial_pod(container(exited(1, REFUSED, message=BAD_FLAG))))
    assert judge_pod(refused, 0).state == RUNNING
    unexplained = judge_pod(refused, LONG).failure
    assert BAD_FLAG in unexplained.message
    assert trial.repeats(unexplained, observed(refused.pod).failure)
    assert not trial.repeats(observed(refused.pod).failure, unexplained)
    assert judge_pod(Observed(pull_error("not found")), LONG).state == SKIPPED


def test_a_report_that_the_pod_has_outrun_fails_nothing():
    stale = recorded("missing-secret").failure
    assert judge_pod(Observed(trial_pod(container(running(5))), stale), 0).state == RUNNING


def test_a_sidecar_that_never_ends_or_that_crashes_is_no_part_of_the_trial():
    for state in (running(0), exited(1, REFUSED)):
        pod = trial_pod(passed(), container(state, name="istio-proxy"))
        assert judge_pod(observed(pod), 0).state == PASSED


def test_a_pull_is_waited_for_longer_than_a_mount_that_fails():
    pod = trial_pod(container(waiting("ContainerCreating")))
    pulling = judge_pod(Observed(pod, progress=Progress(Stage.PULLING_IMAGE)), 900)
    assert (pulling.state, "pulling the image" in pulling.note) == (RUNNING, True)
    attached = Progress(Stage.STARTING, detail="Multi-Attach error.")
    assert "(Multi-Attach error)" in judge_pod(Observed(pod, progress=attached), 60).note


def test_a_download_that_moves_keeps_the_trial_going():
    pod = trial_pod(container(running(0)), downloader(running(0)))
    step = step_of(pod, classify(None, pod, pods.at(1), Thresholds()))
    assert (step.stage, step.container) == (Stage.DOWNLOADING, DOWNLOADER)
    first, again, later = (
        Observed(pod, progress=Progress(step.stage, percent=n)).signs() for n in (1, 1, 2)
    )
    assert again <= first
    assert not later <= first


def test_a_failure_counts_before_pods_that_still_run():
    failed, skipped = judge_pod(recorded("missing-secret"), 0), trial.not_run("of this")
    done = judge_pod(Observed(trial_pod(passed())), 0)
    assert judge([trial.RUNNING, skipped, failed]) == failed
    assert judge([skipped, trial.RUNNING]) == trial.RUNNING
    assert judge([done, skipped, skipped]) == skipped
    assert judge([done, done]).state == PASSED


def test_a_failure_is_lifted_only_by_a_try_that_gets_past_it():
    secret, claim = (info_of(recorded(n).failure) for n in ("missing-secret", "missing-pvc"))
    weights = info_of(observed(trial_pod(downloader(exited(1, REFUSED)))).failure)
    started = {"terminated": exited(2, 137)["terminated"] | {"startedAt": pods.stamp(1)}}
    unplaced = trial_pod(spec={"nodeName": ""}, conditions=[condition("PodScheduled", False)])
    assert trial.is_past(secret, [trial_pod(container(started))])
    assert not trial.is_past(secret, [pull_error("i/o timeout")])
    assert not trial.is_past(secret, [])
    assert trial.is_past(claim, [pull_error("i/o timeout")])
    assert not trial.is_past(claim, [unplaced])
    assert trial.is_past(weights, [trial_pod(passed(DOWNLOADER), container(started))])
    assert not trial.is_past(weights, [trial_pod(downloader(started), passed())])


def test_another_pod_that_cannot_run_keeps_no_cured_failure_standing():
    def named(pod, name):
        return replace(pod, metadata=replace(pod.metadata, name=name))

    secret = info_of(recorded("missing-secret").failure)
    cured, stuck = trial_pod(container(running(1))), pull_error("i/o timeout")
    assert trial.is_past(secret, [cured, named(stuck, "m-trial-2")])
    assert not trial.is_past(secret, [stuck, named(cured, "m-trial-2")])
    assert not trial.is_past(secret, [named(stuck, "m-trial-3"), named(cured, "m-trial-2")])


def test_a_failed_trial_is_tried_again_if_anything_but_an_edit_may_cure_it():
    tag = judge_pod(recorded("image-not-found"), 0)
    flag = judge_pod(observed(trial_pod(container(exited(1, REFUSED, message=BAD_FLAG)))), 0)
    assert trial.conclude(trial.RUNNING, None, tag, []) == (tag, True)
    assert trial.conclude(tag, info_of(tag.failure), flag, []) == (flag, False)


def test_a_retry_that_cannot_run_lets_no_known_fault_through():
    tag, refused = judge_pod(recorded("image-not-found"), 0), trial.not_run("of a quota")
    failed, started = info_of(tag.failure), [trial_pod(container(running(1)))]
    assert trial.conclude(trial.RUNNING, None, refused, []) == (refused, False)
    assert trial.conclude(tag, failed, refused, []) == (tag, True)
    assert trial.conclude(trial.RUNNING, failed, refused, []) == (trial.RUNNING, True)
    assert trial.conclude(tag, failed, refused, started) == (refused, False)


# Which pods run


def planned(old, new, nodes):
    """`nodes` has the node of each of the model's pods, by the end of its name."""
    before, after = (read_spec("m", manifests.serving("m", *roles)["spec"]) for roles in (old, new))
    metadata = {"labels": {labels.REVISION: before.revision.name}}
    running_pods = {
        slot_of("m", f"m-{name}"): pods.pod(ready=True, metadata=metadata, spec={"nodeName": node})
        for name, node in nodes.items()
    }
    serving = Object(ObjectMeta("m", "default", "uid"))
    return trial_pods(serving, after, running_pods, {before.revision.name: before.revision}.get)


def with_spec(role_spec, **fields):
    role_spec["entryTemplate"]["spec"] |= fields
    return role_spec


def with_claim(role_spec):
    return with_spec(
        role_spec, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]
    )


def images(found):
    return [(pod.manifest["spec"]["containers"][0]["image"], pod.node) for pod in found]


def test_each_changed_template_is_tried_on_the_nodes_of_one_group():
    old, new = (
        [role("a", workers=3, worker_recording=tag), role("same")] for tag in ("old", "new")
    )
    nodes = {"0-a-0-0": "n0", "0-a-0-1": "n1", "0-a-0-2": "n1", "0-a-0-3": "n2"}
    found = planned(old, new, nodes | {"0-same-0-0": "n3", "1-a-0-1": "n4"})
    assert images(found) == [(manifests.image("new"), "n1"), (manifests.image("new"), "n2")]
    assert len({pod.name for pod in found}) == 2


def test_a_large_group_has_a_bounded_trial_that_leaves_no_template_out():
    old, new = ([role("a", version=v, replicas=40), role("b", version=v * 10)] for v in (1, 2))
    nodes = {f"0-a-{n}-0": f"n{n}" for n in range(40)} | {"0-b-0-0": "last"}
    found = planned(old, new, nodes)
    assert len(found) == MOST_PODS
    assert (manifests.image(version=20), "last") in images(found)


def test_the_templates_own_choice_of_nodes_still_holds():
    zones = [{"matchExpressions": [{"key": z, "operator": "Exists"}]} for z in ("east", "west")]
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    affinity = {"nodeAffinity": {required: {"nodeSelectorTerms": zones}}}
    (pod,) = planned([role()], [with_spec(role(), affinity=affinity)], {"0-leader-0-0": "n0"})
    only = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n0"]}]}
    terms = pod.manifest["spec"]["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"]
    assert terms == [zone | only for zone in zones]
    assert pod.elsewhere.manifest["spec"]["affinity"] == affinity


def test_a_new_claim_is_never_bound_on_a_node_that_the_model_does_not_use():
    new, nodes = [with_claim(role(version=2))], {"0-leader-0-0": "n0"}
    assert planned([role()], new, nodes)[0].elsewhere is None
    assert planned([with_claim(role())], new, nodes)[0].elsewhere is not None
    assert planned([role()], new, {}) is None
