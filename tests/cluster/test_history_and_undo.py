"""What an edit changed, in the status, the Events and the commands, and the way back."""

import json

import pytest
import yaml

from plainserve.api import kinds
from plainserve_cli.commands.undo import run as undo_run
from plainserve_localcluster.processes import wait_until
from tests.support.asking import plainserve
from tests.support.crashes import Account, ago, play, stamp
from tests.support.manifests import booster, image, serving, worker
from tests.support.models import KINDS, Model, uid, uids
from tests.support.stack import kubectl
from tests.support.upstream import REPO

SECRET = "Zq7xW2pLm9Kd"


def history(stack, name):
    return json.loads(plainserve(stack, "history", name, "-o", "json").stdout)["revisions"]


def succeeds(stack, *arguments):
    result = plainserve(stack, *arguments)
    assert result.exit_code == 0, result.output
    return result


def edit(model, path, value):
    model.set(path, value)
    model.wait_ready()


def messages(model, reason):
    found = wait_until(lambda: [e for e in model.events() if e["reason"] == reason], reason)
    return [event["message"] for event in found]


def test_a_failed_trial_names_its_changes_and_an_undo_replaces_no_pod(stack):
    (model,) = stack.create_ready(booster("slip", worker(config={"seed": 1})))
    before, pods = model.get()["spec"], uids(model.pods())
    stack.kubelet.trials["slip-b"] = "image-not-found"
    mistake = {"workers": [worker(config={"seed": 2})], "env": [{"name": "KEY", "value": SECRET}]}
    model.patch({"spec": {"backend": mistake}})
    changed = "config.seed: 1 → 2; env.KEY: (unset) → [redacted]"

    waited = plainserve(stack, "wait", "slip")
    ending = f"slip: the edit failed its trial (ImageNotFound). Changed: {changed}\n"
    assert (waited.exit_code, waited.stderr.endswith(ending)) == (1, True), waited.output
    assert model.status["modelStatus"]["update"]["changes"] == [
        {"field": "config.seed", "before": "1", "after": "2"},
        {"field": "env.KEY", "after": "[redacted]"},
    ]
    told = plainserve(stack, "why", "slip").stdout
    for words in ("UpdateFailed", "config.seed: 1 → 2", "stopped the edit", "still serves"):
        assert words in told
    messages(model, "TrialFailed")
    for service in (stack.services.serving, stack.services.booster):
        stack.restart(service)
    stack.settle()
    for reason in ("UpdateStarted", "TrialFailed"):
        (message,) = messages(model, reason)
        assert message.endswith(changed)
        assert len(messages(model.serving, reason)) == 1
    failed, first = history(stack, "slip")
    assert (failed["outcome"], failed["cause"]) == ("TrialFailed", "ImageNotFound")
    assert (failed["serving"], first["serving"]) == (False, True)
    listed = succeeds(stack, "history", "slip").stdout
    assert changed in listed.splitlines()[1]
    assert SECRET not in json.dumps([told, listed, model.serving.status, model.serving.events()])

    undone = succeeds(stack, "undo", "slip")
    assert f"goes back to revision {first['revision']}" in undone.stdout
    assert ("config.seed: 2 → 1" in undone.stdout, undone.stderr) == (True, "")
    succeeds(stack, "wait", "slip")
    assert (model.get()["spec"], uids(model.pods())) == (before, pods)
    assert "update" not in model.status["modelStatus"]
    assert history(stack, "slip")[0]["changes"] == []


def test_a_lack_of_room_is_no_failure_and_a_rollback_names_its_changes(stack):
    def look(command):
        result = plainserve(stack, command, "tight", *["--timeout=0"] * (command == "wait"))
        return result.exit_code, " ".join(result.output.split())

    def fill_the_node(status):
        full = {"message": "0/1 nodes are available: 1 Too many pods."}
        status["conditions"][0] |= full | {"lastTransitionTime": stamp(ago(60))}

    (model,) = stack.create_ready(booster("tight"))
    model.set("backend/workers/0/image", image("manual"))
    changed = f"image: {image()} → {image('manual')}"
    new = model.wait_pod("1-leader-0-0")
    stack.kubelet.never_stops.add(uid(model.wait_pod()))
    play(stack.cluster, new, "insufficient-gpu", fill_the_node)
    (warning,) = messages(model, "ReplacingInPlace")
    assert ("will be down" in warning, warning.endswith(changed)) == (True, True)
    for code, text in (look("why"), look("wait")):
        assert (code, "InPlace, from" in text, "Reason" in text) == (3, True, False), text

    stack.play(new, "image-not-found")
    (warning,) = messages(model, "RolledBack")
    assert warning.endswith(changed)
    code, text = look("wait")
    assert (code, text.endswith(f"(ImageNotFound). Changed: {changed}")) == (1, True), text
    assert history(stack, "tight")[0]["outcome"] == "RolledBack"


@pytest.mark.parametrize(
    ("manifest", "image_at", "count_at"),
    [
        (booster("b"), "backend/workers/0/image", "backend/workers/0/replicas"),
        (serving("s"), "template/roles/0/entryTemplate/spec/containers/0/image", "replicas"),
    ],
)
def test_an_undo_goes_to_what_served_before_and_keeps_the_counts(
    stack, manifest, image_at, count_at
):
    (model,) = stack.create_ready(manifest)
    for version in (2, 3):
        edit(model, image_at, image(version=version))
    edit(model, count_at, 2)
    third, second, first = history(stack, model.name)
    (change,) = third["changes"]
    assert (change["before"], change["after"]) == (image(version=2), image(version=3))
    for arguments, revision in (([], second), (["--to", first["revision"]], first)):
        succeeds(stack, "undo", model.name, *arguments)
        model.wait_ready()
        assert model.serving.status["currentRevision"] == revision["revision"]
        model.wait_pods(2)
    order = [row["revision"] for row in history(stack, model.name)]
    assert order == [first["revision"], second["revision"], third["revision"]]
    generation = model.get()["metadata"]["generation"]
    assert "already has" in succeeds(stack, "undo", model.name, "--to", order[0]).stdout
    assert model.get()["metadata"]["generation"] == generation


@pytest.mark.parametrize(
    ("manifest", "restart_at"),
    [(booster("again-b"), "backend/restartedAt"), (serving("again-s"), "restartedAt")],
)
def test_an_undo_of_the_first_restart_keeps_the_pods(stack, manifest, restart_at):
    (model,) = stack.create_ready(manifest)
    pods = uids(model.pods())
    stack.kubelet.trials[model.serving.name] = "slow-image-pull"
    succeeds(stack, "restart", model.name)
    model.wait(lambda obj: obj["status"]["modelStatus"].get("update"), "the update")
    waiting = plainserve(stack, "wait", model.name, "--timeout=0")
    assert waiting.exit_code == 3
    assert ("Trial, from revision" in waiting.stdout, "a restart at" in waiting.stdout) == (
        True,
        True,
    )
    succeeds(stack, "undo", model.name)
    model.wait_ready()
    # As by `kubectl replace`, after which the undone restart must not come back.
    model.patch([{"op": "remove", "path": f"/spec/{restart_at}"}])
    model.wait_ready()
    assert uids(model.pods()) == pods


def test_ten_revisions_are_listed_and_the_one_that_serves_outlasts_them(stack):
    (model,) = stack.create_ready(booster("many", worker(config={"seed": 0})))
    pods = uids(model.pods())
    stack.kubelet.trials["many-b"] = "slow-image-pull"
    for seed in range(1, 13):
        model.set("backend/workers/0/config/seed", seed)
        model.wait(lambda obj: obj["status"]["modelStatus"].get("update"), "the update")
    rows = history(stack, "many")
    assert [row["changes"][0]["after"] for row in rows] == [str(n) for n in range(12, 2, -1)]
    assert [row["outcome"] for row in rows] == ["InTrial", *["Superseded"] * 9]
    kept = stack.list(kinds.CONTROLLER_REVISION)
    assert sum(name.startswith("many-templates-") for name in kept) == 11
    assert "config.seed: 12 → 0" in succeeds(stack, "undo", "many").stdout
    model.wait_ready()
    assert uids(model.pods()) == pods


@pytest.mark.parametrize("how", ["--server-side=false", "--server-side=true"])
def test_an_apply_after_an_undo_gives_what_its_manifest_says(stack, how):
    def apply(manifest):
        manifest["metadata"]["annotations"] = {"argocd.argoproj.io/tracking-id": "app"}
        arguments = "apply", how, "--validate=false", "-n", stack.namespace, "-f", "-"
        result = kubectl(stack.plane, *arguments, stdin=json.dumps(manifest))
        assert result.returncode == 0, result.stderr
        model.wait_ready()

    name = f"applied-{how.rpartition('=')[2]}"
    model = Model(stack, KINDS["ModelBooster"], name)
    apply(booster(name, modelFiles=["*.safetensors"]))
    edited = booster(name, worker(config={"seed": 1}))
    apply(edited)
    spec = model.get()["spec"]
    (warning,) = succeeds(stack, "undo", name).stderr.splitlines()
    assert warning.startswith("warning: Argo CD manages this model")
    assert model.get()["spec"]["backend"]["modelFiles"] == ["*.safetensors"]
    apply(edited)
    assert model.get()["spec"] == spec


def test_an_invalid_edit_is_undone_unless_someone_else_edits_meanwhile(stack, monkeypatch):
    (model,) = stack.create_ready(booster("raced"))
    before = model.get()["spec"]
    model.set("backend/workers/0/config", {"port": 0})
    model.wait_reason("InvalidSpec")
    assert "spec is invalid" in succeeds(stack, "history", "raced").stderr
    plan = undo_run.plan_undo
    with monkeypatch.context() as patched:
        patched.setattr(undo_run, "plan_undo", lambda *a: model.set("owner", "them") and plan(*a))
        result = plainserve(stack, "undo", "raced")
    assert (result.exit_code, "has changed meanwhile" in result.stderr) == (1, True)
    assert model.get()["spec"]["owner"] == "them"
    succeeds(stack, "undo", "raced")
    assert model.get()["spec"] == before


def test_mistakes_are_named(stack):
    stack.create_ready(booster("new"))
    for arguments, code, words in (
        (["undo", "new"], 1, "keeps no earlier revision that has served"),
        (["undo", "new", "--to", "\x1b[2J"], 4, "has no revision '\\x1b[2J'; it keeps v1"),
        (["undo", "new-b"], 1, "undo modelbooster/new instead"),
        (["history", "absent"], 4, "there is no ModelBooster or ModelServing absent"),
        (["history", "pod/new"], 2, "must be modelbooster or modelserving"),
    ):
        result = plainserve(stack, *arguments)
        assert (result.exit_code, words in result.stderr) == (code, True), result.stderr


def test_view_may_list_and_only_edit_may_undo(stack, monkeypatch):
    (model,) = stack.create_ready(booster("shared"))
    edit(model, "backend/workers/0/image", image(version=2))
    view, editing = yaml.safe_load_all((REPO / "deploy/users/roles.yaml").read_text())
    roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
    built_in = stack.cluster.request("GET", f"{roles}/system:aggregate-to-view")
    account = Account(stack.plane)
    for granted, codes in ((view, (5, 5)), (built_in, (0, 1)), (editing, (0, 0))):
        account.grant_rules(granted["rules"])
        with monkeypatch.context() as patched:
            patched.setattr(stack.plane, "kubeconfig", account.kubeconfig)
            found = [plainserve(stack, verb, "shared").exit_code for verb in ("history", "undo")]
        assert tuple(found) == codes
