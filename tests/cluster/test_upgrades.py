"""A running ModelBooster keeps its pods through an upgrade, until its user edits them."""

from types import SimpleNamespace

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
SIMPLE = ("idle", "restarted", "scaled", "edited", "moved", "tampered", "mended")
AWKWARD = booster(
    "awkward",
    worker(config={"chat-template": "<é> & \u2028 \x08", "cpu-offload-gb": 1e-7, "seed": 1e6}),
)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    return released.check_out(tmp_path_factory.mktemp("released"))


@pytest.fixture
def stack(plane, tmp_path):
    with running_stack(plane, tmp_path, booster=[WITH_HELPER]) as running:
        yield running


@pytest.fixture(scope="module")
def upgrade(plane, checkout, tmp_path_factory):
    """One upgrade from 8605d91, with edits while no service runs. Each test has its own models."""
    with running_stack(plane, tmp_path_factory.mktemp("upgrade")) as stack:
        released.run_released(stack, checkout)
        made = stack.create_ready(*FLEET, *map(booster, SIMPLE), AWKWARD)
        models = {model.name: model for model in made}
        assert history(stack, models["plain"]) == {}
        models["mended"].set("backend/workers/0/config", {"port": 0})
        models["mended"].wait_reason("InvalidSpec")
        before = {model: (uids(model.pods()), templates(model)) for model in made}

        released.stop(stack)
        models["scaled"].set("backend/replicas", 2)
        models["edited"].set("backend/workers/0/config", {"seed": 1})
        models["moved"].set("backend/workers/0/config", {"port": 9000})
        models["tampered"].serving.set("template/roles/0/entryTemplate/spec/hostname", "changed")
        released.run_present(stack, WITH_HELPER)
        stack.settle()
        yield SimpleNamespace(stack=stack, models=models, before=before)


def templates(model):
    roles = model.serving.get()["spec"]["template"]["roles"]
    return [(role["entryTemplate"], role.get("workerTemplate")) for role in roles]


def init_images(pod):
    return [step["image"] for step in pod["spec"].get("initContainers", ())]


def wait_init_images(model, expected):
    def updated(pods):
        return pods and all(is_ready(p) and init_images(p) == expected for p in pods.values())

    return model.wait_pods(updated, f"pods with {expected}")


def deletions(model):
    return [event for event in model.pod_events() if event["type"] == "DELETED"]


def history(stack, model):
    return stack.list(kinds.CONTROLLER_REVISION, f"{labels.MODEL_NAME}={model.name}")


def asks_for_restart(model):
    return "`plainserve restart` applies it" in main_condition(model.wait_ready())["message"]


def is_unchanged(upgrade, model):
    pods, kept = upgrade.before[model]
    return pods.items() <= uids(model.pods()).items() and templates(model) == kept


def test_models_keep_their_pods_until_a_real_edit(upgrade):
    stack, fleet = upgrade.stack, [upgrade.models[m["metadata"]["name"]] for m in FLEET]
    before = [upgrade.before[model] for model in fleet]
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
    for model, steps in zip(fleet, (1, 3, 2, 1, 1), strict=True):
        wait_init_images(model, [NEXT_HELPER] * steps)
        assert len(history(stack, model)) == 2
    released.restart_booster(stack, WITH_HELPER)


def assert_restart_updates(stack, model):
    assert init_images(model.wait_pod()) != [HELPER]
    assert [plainserve(stack, verb, model.name).exit_code for verb in ("restart", "wait")] == [0, 0]
    assert [init_images(pod) for pod in model.wait_pods(1).values()] == [[HELPER]]


def test_a_restart_moves_an_adopted_model_to_todays_pods(upgrade):
    assert_restart_updates(upgrade.stack, upgrade.models["restarted"])


def test_a_restart_moves_a_model_of_the_latest_release_to_todays_pods(stack, tmp_path):
    old = released.check_out(tmp_path / "released", release=released.LATEST_RELEASE)
    released.run_released(stack, old)
    (model,) = stack.create_ready(booster("old"))
    released.run_present(stack, WITH_HELPER)
    assert_restart_updates(stack, model)


def test_a_model_that_was_left_alone_is_adopted_without_a_word(upgrade):
    model = upgrade.models["idle"]
    assert (is_unchanged(upgrade, model), asks_for_restart(model)) == (True, False)


def test_a_count_that_changed_during_the_upgrade_is_applied(upgrade):
    model = upgrade.models["scaled"]
    model.wait_pods(2)
    assert is_unchanged(upgrade, model)


def test_an_edit_during_the_upgrade_waits_for_a_restart(upgrade):
    stack, model = upgrade.stack, upgrade.models["edited"]
    model.set("backend/replicas", 2)
    model.wait_pods(2)
    assert asks_for_restart(model)
    with stack.no_writes():
        stack.restart(stack.services.booster)
    assert (is_unchanged(upgrade, model), asks_for_restart(model)) == (True, True)

    assert plainserve(stack, "restart", model.name).exit_code == 0
    for pod in wait_init_images(model, [HELPER]).values():
        assert "--seed" in pod["spec"]["containers"][0]["args"]
    assert not asks_for_restart(model)


def test_a_new_port_does_not_wait_since_the_service_follows_it(upgrade):
    stack, model = upgrade.stack, upgrade.models["moved"]
    (pod,) = wait_init_images(model, [HELPER]).values()
    (theirs,) = pod["spec"]["containers"][0]["ports"]
    (ours,) = stack.get(kinds.SERVICE, "moved")["spec"]["ports"]
    assert (ours["port"], theirs["containerPort"]) == (8000, 9000)
    assert ours["targetPort"] in (9000, theirs["name"])
    assert not asks_for_restart(model)


def test_a_hand_edit_during_the_upgrade_is_kept(upgrade):
    model = upgrade.models["tampered"]
    assert not asks_for_restart(model)
    assert templates(model)[0][0]["spec"]["hostname"] == "changed"


def test_undoing_an_edit_that_was_invalid_before_the_upgrade_restarts_nothing(upgrade):
    model = upgrade.models["mended"]
    model.wait_reason("InvalidSpec")
    model.set("backend/workers/0", worker())
    model.wait_ready()
    assert is_unchanged(upgrade, model)


def test_children_are_repaired_to_the_adopted_templates(upgrade):
    stack, model = upgrade.stack, upgrade.models["awkward"]
    (_, kept), serving = upgrade.before[model], model.serving
    (revision,) = wait_until(lambda: history(stack, model), "the templates to be stored").values()
    # As the garbage collector patches, which fails unless the data is in the server's own form.
    path = kinds.CONTROLLER_REVISION.path(stack.namespace, revision["metadata"]["name"])
    strategic = "application/strategic-merge-patch+json"
    stack.cluster.request("PATCH", path, {"metadata": {"labels": None}}, strategic)
    (again,) = wait_until(lambda: history(stack, model), "them to be stored again").values()
    assert (uid(again) != uid(revision), again["data"]) == (True, revision["data"])

    serving.set("template/roles/0/entryTemplate/spec/hostname", "changed")
    wait_until(lambda: templates(model) == kept, "the repair")
    with stack.without(stack.services.booster):
        serving.delete()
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
    (model,) = stack.create_ready(
        booster("undone", replicas=2, rolloutStrategy={"autoRollback": False})
    )
    first, kept = model.wait_pod(), templates(model)
    released.restart_booster(stack, f"--helper-image={NEXT_HELPER}")
    model.set("backend/workers/0", mistake)
    model.wait_reason(reason)
    stack.restart(stack.services.booster)
    model.set("backend/workers/0", worker())
    model.wait_ready()
    assert (templates(model), uid(model.wait_pod())) == (kept, uid(first))


def test_a_model_whose_updates_keep_failing_has_a_bounded_history(stack):
    (model,) = stack.create_ready(
        booster("unlucky", replicas=2, rolloutStrategy={"autoRollback": False})
    )
    (served,) = history(stack, model)
    for seed in range(14):
        model.set("backend/workers/0", worker("image-not-found", config={"seed": seed}))
        model.wait_reason("ImagePullFailed")
    stack.settle()
    assert (len(history(stack, model)), served in history(stack, model)) == (11, True)


def test_a_new_downloader_or_runtime_image_still_updates_pods(stack, checkout):
    released.run_released(stack, checkout, "--downloader-image=localhost/downloader:1")
    (model,) = stack.create_ready(booster("flags"))
    newer = "--downloader-image=localhost/downloader:2"
    released.run_present(stack, WITH_HELPER, newer)
    wait_init_images(model, [HELPER, *["localhost/downloader:2"] * 2])
    released.restart_booster(stack, WITH_HELPER, newer, "--runtime-image=localhost/runtime:1")
    model.wait_pods(lambda pods: [len(p["spec"]["containers"]) for p in pods.values()] == [2])
    released.restart_booster(stack, WITH_HELPER)
    wait_init_images(model, [HELPER])


def test_a_model_that_cannot_pull_its_helper_image_takes_the_new_one(stack):
    def helper_cannot_be_pulled(status):
        (engine,) = status["containerStatuses"]
        status["initContainerStatuses"] = [engine | {"name": "stuck-model-downloader"}]
        status["containerStatuses"] = []

    model = stack.create(booster("stuck", worker("manual")))
    stack.play_edited(model.wait_pod(), "image-not-found", helper_cannot_be_pulled)
    model.wait_reason("ImagePullFailed", "stuck-model-downloader")
    released.restart_booster(stack, WITH_HELPER, "--helper-pull-secret=registry")
    pulls = [[{"name": "registry"}]]
    model.wait_pods(
        lambda pods: [p["spec"].get("imagePullSecrets") for p in pods.values()] == pulls
    )
