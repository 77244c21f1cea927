"""An edit is tried in pods of its own, which nothing takes for the model's."""

import json

from plainserve.api import kinds, labels
from plainserve.api.meta import Object
from plainserve.engines.trial import REFUSED
from plainserve_localcluster.kubelet import NODE
from plainserve_localcluster.processes import wait_until
from tests.support.crashes import warn
from tests.support.manifests import booster, image, role, serving, worker
from tests.support.models import QUOTA, new_namespace, uid, uids
from tests.support.stack import metric

BUDGET = kinds.Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", Object)
IMAGE = "backend/workers/0/image"
ROLE_IMAGE = "template/roles/0/entryTemplate/spec/containers/0/image"


def trial_pods(model):
    return model.models.list(kinds.POD, f"{labels.TRIAL_OF}={model.serving.name}")


def hold(stack, manifest):
    """A ready model, whose trials' pods are left for the test to play."""
    (model,) = stack.create_ready(manifest)
    stack.kubelet.trials[model.serving.name] = lambda _: None
    return model


def wait_trial(model, replacing=None):
    def only():
        found = list(trial_pods(model).values())
        return len(found) == 1 and (not replacing or uid(found[0]) != uid(replacing)) and found[0]

    return wait_until(only, "the trial's pod")


def wait_updated(model, wanted):
    def updated(pods):
        return {pod["spec"]["containers"][-1]["image"] for pod in pods.values()} == {wanted}

    model.wait_pods(updated, "the new pods")
    model.wait_ready()
    assert not trial_pods(model)


def trial_note(model):
    def note():
        name = f"{model.serving.name}-{model.serving.status['updateRevision']}"
        stored = model.models.get(kinds.CONTROLLER_REVISION, name) or {"metadata": {}}
        record = stored["metadata"].get("annotations", {}).get(labels.UPDATE, "{}")
        return json.loads(record).get("trialNote")

    return wait_until(note, "the trial's note")


def test_a_failed_trial_stops_the_edit_until_its_cause_is_cured(stack):
    (model,) = stack.create_ready(booster("tagged"))
    before = uids(model.pods())
    stack.kubelet.trials["tagged-b"] = "image-not-found"
    edited = model.set(IMAGE, image(version=2))
    shown = model.wait_reason("TrialFailed", "Check the image's name and tag")
    status = model.status["modelStatus"]
    assert (status["available"], status["lastFailureInfo"]["cause"]) == (True, "ImageNotFound")
    wait_until(lambda: not trial_pods(model), "the trial's pod to go")
    assert uids(model.pods()) == before

    del stack.kubelet.trials["tagged-b"]  # the tag is pushed
    wait_updated(model, image(version=2))
    failed = [words for words in model.shown(since=edited) if "Failed" in words[0]]
    assert failed == [("TrialFailed", shown["message"])]
    assert metric(stack.services.serving, "plainserve_serving_trials_total", result="Failed")
    pod_failures = metric(
        stack.services.extractor, "plainserve_pod_failures_total", reason="ImagePullFailed"
    )
    assert not pod_failures


def test_a_refused_flag_gives_its_cause(stack):
    model = hold(stack, booster("flagged"))
    model.set("backend/workers/0/config", {"max-model-lenn": 1})
    error = "vllm: error: unrecognized arguments: --max-model-lenn 1"
    stack.kubelet.end(wait_trial(model), {"engine": (REFUSED, error)})
    model.wait_reason("TrialFailed", "--max-model-lenn")
    assert model.status["modelStatus"]["lastFailureInfo"]["cause"] == "UnknownFlag"
    assert not model.deleted_pods()


def test_a_volumes_missing_secret_is_found_in_the_events(stack):
    model = hold(stack, serving("mounted"))
    volumes = [{"name": "keys", "secret": {"secretName": "absent"}}]
    model.set("template/roles/0/entryTemplate/spec/volumes", volumes)
    pod = wait_trial(model)
    stack.play(pod, "missing-configmap-volume")
    said = 'MountVolume.SetUp failed for volume "keys" : secret "absent" not found'
    warn(stack.cluster, pod, said, reason="FailedMount")
    shown = model.wait_reason("TrialFailed", 'secret "absent" not found')
    assert 'container "engine" would not start' in shown["message"]


def test_no_selector_gang_or_status_takes_a_trials_pod_for_the_models(stack):
    own = {"app": "selected"}
    restricted = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    template = {
        "metadata": {"labels": own, "annotations": {labels.POD_GROUP: "theirs"}},
        "spec": {
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "initContainers": [{"name": "downloader", "securityContext": restricted}],
            "containers": [{"name": "engine", "securityContext": restricted}],
        },
    }
    model = hold(stack, booster("selected", worker(podTemplate=template), replicas=2))
    budgets = wait_until(
        lambda: stack.list(BUDGET, f"{labels.SERVING_NAME}=selected-b"), "a budget"
    )
    model.set(IMAGE, image(version=2))
    pod = wait_trial(model)
    selectors = [
        own,
        *(budget["spec"]["selector"]["matchLabels"] for budget in budgets.values()),
        *(service["spec"]["selector"] for service in stack.list(kinds.SERVICE).values()),
    ]
    for selector in selectors:
        selected = stack.list(kinds.POD, ",".join(map("=".join, selector.items())))
        assert selected
        assert pod["metadata"]["name"] not in selected
    assert pod["metadata"]["labels"] == {labels.TRIAL_OF: "selected-b"}
    assert labels.POD_GROUP not in pod["metadata"]["annotations"]

    # A namespace that admits the model's pods admits the trial's.
    strict = new_namespace(stack.cluster, {"pod-security.kubernetes.io/enforce": "restricted"})
    for made in (model.wait_pod(), pod):
        copy = {"metadata": {"name": "copy"}, "spec": made["spec"]}
        stack.cluster.create(kinds.POD, strict, copy, "&dryRun=All")

    # It does not hold up a repair, and it goes with its model.
    lost = model.wait_pod()
    stack.delete_pod(lost)
    model.wait_pod(replacing=lost)
    assert uid(wait_trial(model)) == uid(pod)
    model.delete()
    selector = f"{labels.TRIAL_OF}=selected-b"
    wait_until(lambda: not stack.list(kinds.POD, selector), "the trial's pod to go")


def test_a_trial_outlasts_a_restart_and_makes_way_for_the_next_edit(stack):
    model = hold(stack, serving("resumed", role(), replicas=2))
    model.set(ROLE_IMAGE, image(version=2))
    first = wait_trial(model)
    model.set(ROLE_IMAGE, image(version=3))
    second = wait_trial(model, replacing=first)
    stack.play(second, "still-loading")
    # With a pod missing, the new leader looks for those of the model that have lost their label.
    lost = model.wait_pod("1-leader-0-0")
    with stack.without(stack.services.serving):
        stack.delete_pod(lost)
        model.wait_pods(1)
    model.wait_pod("1-leader-0-0", replacing=lost)
    kept = wait_trial(model)
    assert (uid(kept), kept["metadata"]["labels"]) == (uid(second), second["metadata"]["labels"])
    stack.kubelet.end(kept, {})
    wait_updated(model, image(version=3))


def test_a_trial_moves_off_a_node_that_has_no_room_for_it(stack):
    model = hold(stack, booster("moved"))
    model.set(IMAGE, image(version=2))
    pinned = wait_trial(model)
    assert NODE in json.dumps(pinned["spec"]["affinity"])
    stack.play(pinned, "node-selector-mismatch")
    anywhere = wait_trial(model, replacing=pinned)
    assert "affinity" not in anywhere["spec"]
    stack.kubelet.end(anywhere, {"engine": (137, "")})
    assert 'did not check the command line of container "engine"' in trial_note(model)
    wait_updated(model, image(version=2))


def test_a_trial_that_is_refused_or_keeps_being_deleted_blocks_no_edit(stack):
    model = hold(stack, serving("hindered"))
    stack.kubelet.trials["hindered"] = stack.delete_pod
    model.set(ROLE_IMAGE, image(version=2))
    wait_updated(model, image(version=2))
    assert "keeps deleting its pod" in trial_note(model)

    # This scope is that of pods with a deadline, which a model's own do not have.
    quota = {"metadata": {"name": "jobs"}, "spec": {"hard": {"pods": 0}, "scopes": ["Terminating"]}}
    stack.cluster.create(QUOTA, stack.namespace, quota)
    wait_until(lambda: stack.get(QUOTA, "jobs")["status"].get("used"), "the quota")
    model.set(ROLE_IMAGE, image(version=3))
    wait_updated(model, image(version=3))
    stack.delete(QUOTA, "jobs")
    assert "its pod was refused (exceeded quota: jobs" in trial_note(model)
