"""A running ModelBooster keeps its pods through an upgrade, until its user edits them."""

import pytest

from plainserve.api import kinds, labels
from plainserve_localcluster.processes import wait_until
from tests.support import released
from tests.support.asking import plainserve
from tests.support.manifests import booster, disaggregated, image, worker
from tests.support.models import is_ready, uid, uids
from tests.support.spec_cases import ONE_GPU, transfer
from tests.support.stack import running_stack
from tests.support.status_rules import main_condition

HELPER, NEXT_HELPER = "localhost/plainserve:2", "localhost/plainserve:3"
WITH_HELPER = f"--helper-image={HELPER}"
NIXL = transfer("NixlConnector", "kv_both") | {"resources": ONE_GPU}
REVISION = [{"name": "HF_REVISION", "value": "v2"}]
FLEET = [
    booster("plain"),
    booster("wide", worker(pods=2, config={"port": 9000}), cacheURI="hostpath://c", env=REVISION),
    booster("ray", worker(pods=2, config={"distributed-executor-backend": "ray"})),
    booster("claimed", modelURI="pvc://c/m", cacheURI="pvc://c"),
    disaggregated("split", NIXL, NIXL),
]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    return released.check_out(tmp_path_factory.mktemp("released"))


@pytest.fixture
def stack(plane, tmp_path):
    with running_stack(plane, tmp_path, booster=[WITH_HELPER]) as running:
        yield running


def ready(stack, *manifests):
    models = [stack.create(manifest) for manifest in manifests]
    for model in models:
        model.wait_ready()
    return models


def templates(model):
    roles = model.serving.get()["spec"]["template"]["roles"]
    return [(role["entryTemplate"], role.get("workerTemplate")) for role in roles]


def downloaders(pod):
    return [step["image"] for step in pod["spec"].get("initContainers", ())]


def wait_downloaders(model, expected):
    def updated(pods):
        return pods and all(is_ready(p) and downloaders(p) == expected for p in pods.values())

    return model.wait_pods(updated, f"pods with {expected}")


def deletions(model):
    return [event for event in model.pod_events() if event["type"] == "DELETED"]


def history(stack, model):
    return stack.list(kinds.CONTROLLER_REVISION, f"{labels.MODEL_NAME}={model.name}")


def test_the_first_releases_models_keep_their_pods_until_a_real_edit(stack, checkout):
    released.run_released(stack, checkout)
    fleet = ready(stack, *FLEET)
    assert history(stack, fleet[0]) == {}
    before = [(uids(model.pods()), templates(model)) for model in fleet]

    released.run_present(stack, WITH_HELPER)
    for model in fleet:
        model.patch({"spec": {"owner": "us", "backend": {"replicas": 2, "schedulerName": "other"}}})
    fleet[0].set("backend/workers/0", worker(type="Server", pods=0, replicas=1))
    # A role replica that a restart leaves half made is rebuilt, and that is not the subject here.
    for model, (pods, _) in zip(fleet, before, strict=True):
        model.wait_pods(2 * len(pods))
    released.run_present(stack, f"--helper-image={NEXT_HELPER}")
    for model, (pods, kept) in zip(fleet, before, strict=True):
        assert pods.items() <= uids(model.wait_pods(2 * len(pods))).items()
        model.wait_ready()
        assert (templates(model), deletions(model)) == (kept, [])
    with stack.no_writes():
        stack.restart(stack.services.booster)

    for model in fleet:
        model.set("backend/workers/0/image", image(version=2))
    for model, steps in zip(fleet, (1, 3, 2, 0, 1), strict=True):
        wait_downloaders(model, [NEXT_HELPER] * steps)
        wait_until(lambda m=model: len(history(stack, m)) == 1, "the former templates to go")


@pytest.mark.parametrize("release", [released.FIRST_RELEASE, released.LATEST_RELEASE])
def test_a_restart_moves_a_model_of_a_release_to_todays_pods(stack, release, tmp_path):
    released.run_released(stack, released.check_out(tmp_path / "released", release=release))
    (model,) = ready(stack, booster("old"))
    released.run_present(stack, WITH_HELPER)
    assert downloaders(model.wait_pod()) != [HELPER]
    assert [plainserve(stack, verb, "old").exit_code for verb in ("restart", "wait")] == [0, 0]
    assert downloaders(model.wait_pod()) == [HELPER]


def test_what_runs_is_adopted_whatever_happened_while_no_booster_ran(stack, checkout):
    released.run_released(stack, checkout)
    names = ("idle", "scaled", "edited", "tampered", "moved", "mended")
    idle, scaled, edited, tampered, moved, mended = stack.create_ready(*map(booster, names))
    mended.set("backend/workers/0/config", {"port": 0})
    mended.wait_reason("InvalidSpec")
    before = {m: (uids(m.pods()), templates(m)) for m in (idle, scaled, edited, mended)}
    released.stop(stack)
    scaled.set("backend/replicas", 2)
    edited.set("backend/workers/0/config", {"seed": 1})
    moved.set("backend/workers/0/config", {"port": 9000})
    tampered.serving.set("template/roles/0/entryTemplate/spec/hostname", "changed")
    by_hand = templates(tampered)

    released.run_present(stack, WITH_HELPER)
    stack.settle()
    mended.set("backend/workers/0", worker())
    # The Service must follow a new port, so that edit cannot wait.
    wait_downloaders(moved, [HELPER])
    scaled.wait_pods(2)
    for model, (pods, kept) in before.items():
        model.wait_ready()
        assert (pods.items() <= uids(model.pods()).items(), templates(model)) == (True, kept)
    assert templates(tampered) == by_hand

    def asks_for_restart(model):
        return "`plainserve restart` applies it" in main_condition(model.wait_ready())["message"]

    edited.set("backend/replicas", 2)
    edited.wait_pods(2)
    assert not any(map(asks_for_restart, (idle, tampered, moved)))
    with stack.no_writes():
        stack.restart(stack.services.booster)
    assert asks_for_restart(edited)
    assert plainserve(stack, "restart", "edited").exit_code == 0
    for pod in wait_downloaders(edited, [HELPER]).values():
        assert "--seed" in pod["spec"]["containers"][0]["args"]
    assert not asks_for_restart(edited)


def test_children_are_repaired_to_the_kept_templates(stack, checkout):
    released.run_released(stack, checkout)
    awkward = {"chat-template": "<é> & \u2028 \x08", "cpu-offload-gb": 1e-7, "seed": 1e6}
    (model,) = ready(stack, booster("repaired", worker(config=awkward)))
    kept, serving = templates(model), model.serving
    released.run_present(stack, WITH_HELPER)

    (revision,) = wait_until(lambda: history(stack, model), "the templates to be stored").values()
    # As the garbage collector patches, which fails unless the data is in the server's own form.
    path = kinds.CONTROLLER_REVISION.path(stack.namespace, revision["metadata"]["name"])
    strategic = "application/strategic-merge-patch+json"
    stack.cluster.request("PATCH", path, {"metadata": {"labels": None}}, strategic)
    (again,) = wait_until(lambda: history(stack, model), "them to be stored again").values()
    assert (uid(again) != uid(revision), again["data"]) == (True, revision["data"])

    serving.set("template/roles/0/entryTemplate/spec/hostname", "changed")
    wait_until(lambda: templates(model) == kept, "the repair")
    released.stop(stack)
    serving.delete()
    released.run_present(stack, WITH_HELPER)
    wait_until(serving.get, "a new ModelServing")
    assert templates(model) == kept


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        (worker(config={"port": 0}), "InvalidSpec"),
        (worker(podTemplate={"spec": {"dnsPolicy": "None"}}), "InvalidSpec"),
        (worker("image-not-found"), "ImagePullFailed"),
    ],
    ids=["refused by us", "refused by the server", "fails"],
)
def test_undoing_a_failed_edit_restarts_no_pod_that_still_serves(stack, mistake, reason):
    (model,) = ready(stack, booster("undone", replicas=2))
    first, kept = model.wait_pod(), templates(model)
    released.run_present(stack, f"--helper-image={NEXT_HELPER}")
    model.set("backend/workers/0", mistake)
    model.wait_reason(reason)
    stack.restart(stack.services.booster)
    model.set("backend/workers/0", worker())
    model.wait_ready()
    assert (templates(model), uid(model.wait_pod())) == (kept, uid(first))


def test_a_model_whose_updates_keep_failing_has_a_bounded_history(stack):
    (model,) = ready(stack, booster("unlucky", replicas=2))
    (served,) = history(stack, model)
    for seed in range(14):
        model.set("backend/workers/0", worker("image-not-found", config={"seed": seed}))
        model.wait_reason("ImagePullFailed")
    stack.settle()
    assert (len(history(stack, model)), served in history(stack, model)) == (11, True)


def test_a_new_downloader_or_runtime_image_still_updates_pods(stack, checkout):
    released.run_released(stack, checkout, "--downloader-image=localhost/downloader:1")
    (model,) = ready(stack, booster("flags"))
    newer = "--downloader-image=localhost/downloader:2"
    released.run_present(stack, WITH_HELPER, newer)
    wait_downloaders(model, ["localhost/downloader:2"] * 2)
    released.run_present(stack, WITH_HELPER, newer, "--runtime-image=localhost/runtime:1")
    model.wait_pods(lambda pods: [len(p["spec"]["containers"]) for p in pods.values()] == [2])
    released.run_present(stack, WITH_HELPER)
    wait_downloaders(model, [HELPER])


def test_a_model_that_cannot_pull_its_helper_image_takes_the_new_one(stack):
    def helper_cannot_be_pulled(status):
        (engine,) = status["containerStatuses"]
        status["initContainerStatuses"] = [engine | {"name": "stuck-model-downloader"}]
        status["containerStatuses"] = []

    model = stack.create(booster("stuck", worker("manual")))
    stack.play_edited(model.wait_pod(), "image-not-found", helper_cannot_be_pulled)
    model.wait_reason("ImagePullFailed", "stuck-model-downloader")
    released.run_present(stack, WITH_HELPER, "--helper-pull-secret=registry")
    pulls = [[{"name": "registry"}]]
    model.wait_pods(
        lambda pods: [p["spec"].get("imagePullSecrets") for p in pods.values()] == pulls
    )
