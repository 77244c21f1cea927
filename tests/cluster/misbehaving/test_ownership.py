"""Orphans are adopted, labels are repaired and every deletion ends, with no pod replaced."""

import pytest

from plainserve.api import kinds, labels
from plainserve_localcluster.processes import wait_until
from tests.support import released, rollouts
from tests.support.backups import CHILDREN, objects_of, restore
from tests.support.manifests import booster, role, serving, worker
from tests.support.models import Model, uid, uids
from tests.support.proxy import FaultyProxy
from tests.support.stack import running_stack

MODELS = (kinds.MODEL_BOOSTER, kinds.MODEL_SERVING)
# Go escapes these in JSON, and Python does not.
ESCAPED = [{"name": "Z", "value": "a && b <c> \u2028 é"}]


def pair(name):
    leader = role(workers=1)
    leader["entryTemplate"]["spec"]["containers"][0]["env"] = ESCAPED
    return serving(name, leader, replicas=2)


def wide(name):
    return booster(name, worker(pods=2), env=ESCAPED)


def owners(obj):
    return [owner["uid"] for owner in obj["metadata"].get("ownerReferences", ())]


def wait_adopted(stack, name):
    def adopted():
        found = objects_of(stack, name, (*CHILDREN, kinds.MODEL_SERVING))
        # A booster's Service has the model's own name.
        return all(
            owners(obj)
            for kind, obj in found
            if (kind, obj["metadata"]["name"]) != (kinds.MODEL_SERVING, name)
        )

    wait_until(adopted, "every child to have an owner")


def behind_the_service(model):
    stack = model.models
    selector = stack.get(kinds.SERVICE, model.name)["spec"]["selector"]
    return set(stack.list(kinds.POD, ",".join(f"{k}={v}" for k, v in selector.items())))


def test_an_orphan_deletion_ends_and_a_new_model_takes_the_pods_back(stack, stored):
    manifests = pair("orphaned-serving"), wide("orphaned-booster")
    for model, manifest in zip(stored(*manifests), manifests, strict=True):
        child, pods = model.serving, uids(model.pods())
        model.models.delete(model.kind, model.name, propagationPolicy="Orphan")
        wait_until(lambda m=model: m.get() is None, "the model to go")
        stack.settle()
        assert uids(child.pods()) == pods

        again = stack.create(manifest)
        again.wait_ready()
        wait_adopted(stack, again.name)
        assert {tuple(owners(pod)) for pod in child.pods().values()} == {(uid(child.get()),)}
        assert (uids(child.pods()), child.deleted_pods()) == (pods, set())
    assert behind_the_service(again) == {f"{child.name}-0-leader-0-0"}

    # The extractor follows the pods to their new owner.
    stack.play(again.pods()["0-leader-0-0"], "image-not-found")
    again.wait_reason("ImagePullFailed")


def test_background_and_foreground_deletions_leave_nothing(stack, stored):
    policies = {
        "Background": [pair("bg-s"), wide("bg-b")],
        "Foreground": [pair("fg-s"), wide("fg-b")],
    }
    models = stored(*policies["Background"], *policies["Foreground"])
    for model, policy in zip(models, ["Background"] * 2 + ["Foreground"] * 2, strict=True):
        stack.delete(model.kind, model.name, propagationPolicy=policy)
    every = (*CHILDREN, *MODELS)
    wait_until(lambda: not any(objects_of(stack, m.name, every) for m in models), "all to go")


def test_a_stale_cache_does_not_bring_back_a_deleted_boosters_child(own_stack, tmp_path):
    stack, service = own_stack, own_stack.services.booster
    with FaultyProxy(stack.plane, lagging=kinds.MODEL_BOOSTER) as proxy:
        stack.plane.write_kubeconfig(tmp_path / "proxied", url=proxy.url)
        service.env["KUBECONFIG"] = str(tmp_path / "proxied")
        stack.restart(service)
        (model,) = stack.create_ready(booster("gone"))
        proxy.events.clear()
        sent = len(proxy.requests)
        stack.delete(kinds.MODEL_BOOSTER, model.name)

        def has_reacted():
            create = "POST", kinds.MODEL_SERVING.path(stack.namespace)
            look = "GET", kinds.MODEL_BOOSTER.path(stack.namespace, model.name)
            return any(request[:2] in (create, look) for request in proxy.requests[sent:])

        wait_until(has_reacted, "the booster to miss its child")
        proxy.events.set()
        stack.settle()
        assert stack.writes().count(("booster", "create", "modelservings", "gone-b")) == 1
        service.stop()


@pytest.mark.parametrize("order", [MODELS, MODELS[::-1]], ids=["boosters-first", "servings-first"])
@pytest.mark.parametrize("made_by", ["present", "8605d91"])
def test_a_restored_backup_keeps_its_pods(own_stack, checkout, plane, tmp_path, made_by, order):
    if made_by == "8605d91":
        released.run_released(own_stack, checkout)
    originals = own_stack.create_ready(pair("saved-serving"), wide("saved-booster"))
    (tmp_path / "target").mkdir()
    with running_stack(plane, tmp_path / "target") as target:
        for kind in (*CHILDREN, *order):
            for _, obj in objects_of(own_stack, "saved-", [kind]):
                restore(target, kind, obj)
            target.settle()
        for original in originals:
            model = Model(target, original.kind, original.name)
            model.wait_ready()
            wait_adopted(target, model.name)
            target.settle()
            assert (model.pods().keys(), model.deleted_pods()) == (original.pods().keys(), set())
        assert behind_the_service(model) == {f"{model.serving.name}-0-leader-0-0"}
        model.set("backend/replicas", 2)
        model.wait_pods(4)
        model.wait_ready()
        assert (len(behind_the_service(model)), model.deleted_pods()) == (2, set())


def test_a_model_restored_with_an_invalid_spec_runs_by_its_last_valid_one(stack):
    (model,) = stack.create_ready(serving("revived", replicas=2))
    model.set("replicas", 100_000)
    model.wait_reason("InvalidSpec")
    saved = objects_of(stack, model.name, (kinds.CONTROLLER_REVISION, kinds.MODEL_SERVING))
    model.delete()
    wait_until(lambda: not objects_of(stack, model.name), "the children to go")
    for kind, obj in saved:
        restore(stack, kind, obj)
    model.wait_pods(2)
    model.wait_reason("InvalidSpec")


@pytest.mark.parametrize("versions", [(1, 2), (2, 1)])
def test_one_saved_in_an_update_runs_by_the_newer_of_its_revisions(stack, versions):
    """Either way round, since the revisions' names are hashes."""
    old, new = (role(recording="manual", version=version) for version in versions)
    name = "midway-{}-{}".format(*versions)
    model = stack.create(serving(name, old, replicas=2))
    for pod in model.wait_pods(2).values():
        stack.play(pod, "healthy")
    model.wait_ready()
    replaced = model.wait_pod("1-leader-0-0")
    model.set("template/roles/0", new)
    model.wait_pod("1-leader-0-0", replacing=replaced)
    model.set("replicas", 100_000)
    model.wait_reason("InvalidSpec")
    saved = objects_of(stack, name, (kinds.CONTROLLER_REVISION, kinds.MODEL_SERVING))
    assert len(saved) == 3
    model.delete()
    wait_until(lambda: not objects_of(stack, name), "the children to go")
    with stack.without(stack.services.serving):
        for kind, obj in saved:
            restore(stack, kind, obj)
    assert list(rollouts.versions(model.wait_pods(2)).values()) == [versions[1]] * 2


@pytest.mark.parametrize(
    ("name", "edit"), [("bare", None), ("misfiled", {labels.SERVING_NAME: "another"})]
)
def test_a_pod_that_lost_its_labels_while_serving_was_down_is_not_left_behind(stack, name, edit):
    (model,) = stack.create_ready(serving(name, replicas=2))
    pod = model.wait_pod("1-leader-0-0")
    with stack.without(stack.services.serving):
        stack.patch(kinds.POD, pod, {"metadata": {"labels": edit}})
        model.set("replicas", 1)
    wait_until(lambda: len(objects_of(stack, name, [kinds.POD])) == 1, "one pod to be left")


def test_what_has_another_owner_is_never_taken(stack):
    (other,) = stack.create_ready(serving("landlord"))
    (model,) = stack.create_ready(serving("tenant"))
    pod = model.wait_pod()
    stack.delete(model.kind, model.name, propagationPolicy="Orphan")
    wait_until(lambda: model.get() is None, "the model to go")
    reference = other.wait_pod()["metadata"]["ownerReferences"]
    taken = stack.patch(kinds.POD, pod, {"metadata": {"ownerReferences": reference}})

    stack.create(serving("tenant")).wait_reason("PodCreationFailed", "belongs to something else")
    assert model.wait_pod()["metadata"] == taken["metadata"]


def test_stripped_labels_and_owners_are_put_back(stack, stored):
    (model,) = stored(booster("stripped", worker(pods=2)))
    before = model.pods()
    entry, name = before["0-leader-0-0"], before["0-leader-0-0"]["metadata"]["name"]

    def whole(metadata):
        return metadata.get("labels"), metadata.get("ownerReferences")

    def strip(pod, patch):
        stack.patch(kinds.POD, pod, {"metadata": patch})

    def wait_repaired(pod):
        def now():
            return whole(stack.get(kinds.POD, pod["metadata"]["name"])["metadata"])

        wait_until(lambda: now() == whole(pod["metadata"]), "the repair")

    assert {labels.SERVING_NAME, labels.ENTRY} <= entry["metadata"]["labels"].keys()
    for patch in (
        *({"labels": {key: None}} for key in entry["metadata"]["labels"]),
        {"ownerReferences": None},
        {"labels": {labels.SERVING_NAME: "another"}},
        {"labels": None},
        {"labels": {labels.REVISION: None}, "annotations": None},
        {"labels": None, "annotations": None},
    ):
        strip(entry, patch)
        wait_repaired(entry)
    with stack.without(stack.services.serving):
        strip(entry, {"labels": {labels.ROLE_TEMPLATE_HASH: None}})
        strip(before["0-leader-0-1"], {"labels": {labels.SERVING_NAME: None}})
    for pod in before.values():
        wait_repaired(pod)
    model.wait_ready()
    stack.settle()
    assert (uids(model.pods()), behind_the_service(model)) == (uids(before), {name})


def test_a_restored_decision_stands_although_the_watch_of_revisions_is_behind(own_stack, tmp_path):
    stack, service = own_stack, own_stack.services.serving
    (model,) = stack.create_ready(serving("late"))
    stack.kubelet.trials["late"] = "image-not-found"
    model.set("template/roles/0", role(recording="image-not-found"))
    model.wait_reason("TrialFailed")
    order = kinds.CONTROLLER_REVISION, kinds.POD, kinds.MODEL_SERVING
    saved = [(k, o) for k, o in objects_of(stack, "late", order) if "-trial-" not in name_of(o)]
    model.delete()
    wait_until(lambda: not objects_of(stack, "late", order), "the model to go")
    since = len(stack.history["Pod"].caught_up())
    with FaultyProxy(stack.plane, lagging=kinds.CONTROLLER_REVISION) as proxy:
        stack.plane.write_kubeconfig(tmp_path / "proxied", url=proxy.url)
        service.env["KUBECONFIG"] = str(tmp_path / "proxied")
        stack.restart(service)
        stack.settle()
        proxy.events.clear()
        for kind, obj in saved:
            restore(stack, kind, obj)
        model.wait(lambda obj: obj.get("status", {}).get("conditions"), "a first status")
        proxy.events.set()
        stack.settle()
        made = {name_of(e["object"]) for e in stack.history["Pod"].caught_up()[since:]}
        assert {n for n in made if n.startswith("late-") and "-trial-" not in n} == {
            "late-0-leader-0-0"
        }
        model.wait_reason("TrialFailed")
        service.stop()


def name_of(obj):
    return obj["metadata"]["name"]
