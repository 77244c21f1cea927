"""Which pods callers are sent to, and what a model keeps through a rename or a restore."""

import json
from dataclasses import replace

import msgspec
import pytest

from plainserve.api import labels
from plainserve.api.kinds import ControllerRevision, ModelBooster, ModelServing
from plainserve.api.meta import ObjectMeta, ObjectWithSpec
from plainserve.api.pod import Pod
from plainserve.api.revisions import encode
from plainserve_booster.conversion.former_routes import with_former
from plainserve_booster.conversion.routing import Listener, Routing, route
from plainserve_booster.public import Existing, Images, desired_of
from tests.support.conversion import convert
from tests.support.manifests import booster, worker

PLAIN = Listener("http", 8000, True, ("m",), "vLLM", False, "")
UNNAMED = replace(PLAIN, has_port_name=False)
MOVED = replace(PLAIN, port=9000)
PAIR = replace(PLAIN, disaggregated=True)


def decoded(record, manifest):
    return msgspec.json.decode(json.dumps(manifest), type=record)


def pod(revision, group, role="leader", *, ready=True, port=None, **metadata):
    own = {labels.REVISION: revision, labels.GROUP_NAME: f"m-{group}", labels.ROLE: role}
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
    engine = {"name": "engine", "ports": [{"containerPort": port}] if port else []}
    manifest = {"metadata": {"labels": own, **metadata}, "spec": {"containers": [engine]}}
    return decoded(Pod, manifest | {"status": status})


def routed(old, new, *pods, **more):
    return route({"old": old, "new": new}, pods, "new", **more)


LOADING = pod("old", 0), pod("new", 1, ready=False)
BOTH = pod("old", 0), pod("new", 1)
DRAINING = pod("old", 0, deletionTimestamp="2026-01-01T00:00:00Z"), pod("new", 1, ready=False)


@pytest.mark.parametrize(
    ("old", "new", "pods", "expected"),
    [
        (PLAIN, PLAIN, BOTH, Routing(PLAIN, "engine", "m")),
        (UNNAMED, PLAIN, BOTH, Routing(PLAIN, 8000, "m")),
        (UNNAMED, PLAIN, BOTH[1:], Routing(PLAIN, "engine", "m")),
        (PLAIN, MOVED, LOADING[:1], Routing(PLAIN, "engine", "m", "", "old")),
        (PLAIN, MOVED, BOTH, Routing(MOVED, "engine", "m", "", "new")),
        (UNNAMED, MOVED, LOADING, Routing(UNNAMED, 8000, "m", "old", "old")),
        (UNNAMED, MOVED, (*BOTH, pod("old", 2)), Routing(UNNAMED, 8000, "m", "old", "old")),
        (UNNAMED, MOVED, BOTH, Routing(MOVED, 9000, "m", "new", "new")),
        (UNNAMED, MOVED, DRAINING, Routing(MOVED, "engine", "m")),
        (MOVED, UNNAMED, LOADING, Routing(MOVED, 9000, "m", "old", "old")),
        (
            PLAIN,
            replace(PLAIN, scheme="https"),
            LOADING,
            Routing(PLAIN, "engine", "m", "old", "old"),
        ),
        (
            PLAIN,
            PAIR,
            (pod("old", 0), pod("new", 1, "decode")),
            Routing(PLAIN, "engine", "m", "old", "old"),
        ),
    ],
)
def test_callers_go_to_all_pods_or_else_to_the_most(old, new, pods, expected):
    assert routed(old, new, *pods) == expected


def test_of_two_equal_revisions_callers_get_the_one_that_stays():
    assert routed(PLAIN, MOVED, *BOTH, restored="old").server_revision == "old"
    far = pod("old", 9), pod("new", 10)
    assert routed(PLAIN, MOVED, *far, has_partition=True).server_revision == "old"


@pytest.mark.parametrize(("first", "last"), ["ab", "ba"])
def test_after_a_further_edit_callers_get_the_group_that_is_replaced_last(first, last):
    listeners = {first: PLAIN, last: MOVED, "new": MOVED}
    assert route(listeners, [pod(last, 10), pod(first, 9)], "new").server_revision == first


def test_a_revision_that_a_rollback_may_bring_back_is_provided_for():
    assert routed(UNNAMED, PLAIN, pod("new", 0), may_return=["old"]).target_port == 8000
    assert routed(PLAIN, MOVED, pod("new", 0), may_return=["old"]).server_revision == "new"


@pytest.mark.parametrize(
    ("names", "pods", "expected"),
    [
        (("n", "m"), BOTH, ("m", "")),
        (("n", "m"), BOTH[1:], ("n", "")),
        (("n",), BOTH, ("n", "new")),
    ],
)
def test_the_router_asks_for_a_name_that_its_pods_have(names, pods, expected):
    routing = routed(PLAIN, replace(PLAIN, model_names=names), *pods)
    assert (routing.model_name, routing.server_revision) == expected


def test_the_halves_of_a_pair_are_not_parted_for_having_different_revisions():
    pods = pod("older", 0, "prefill"), pod("old", 0, "decode")
    listeners = {"older": PAIR, "old": PAIR, "new": replace(PAIR, port=9000)}
    routing = route(listeners, pods, "new")
    assert (routing.listener.port, routing.server_revision) == (8000, "")


@pytest.mark.parametrize(("port", "target"), [(7000, 7000), (None, 9000)])
def test_a_pod_of_an_unknown_revision_is_reached_by_its_ports_number(port, target):
    assert routed(PLAIN, MOVED, pod("kthenas", 0, port=port)).target_port == target


def desired(manifest, *earlier, servings=(), services=()):
    """`earlier` has the results whose revisions are stored, the latest first."""
    metadata = {"name": "m", "namespace": "ns", "uid": "uid-1"}
    owner = decoded(ModelBooster, manifest | {"metadata": metadata})
    running = {s["metadata"]["name"]: decoded(ModelServing, s) for s in servings}
    revisions = [ControllerRevision(ObjectMeta(), encode(each.stored)) for each in earlier]
    stored = [decoded(ObjectWithSpec, service) for service in services]
    return desired_of(owner, Images(), Existing(running, revisions, services=stored))


def restored(child, **changes):
    return child | {"metadata": child["metadata"] | {"ownerReferences": []} | changes}


def test_a_renamed_backends_serving_is_found_again_after_a_restore():
    first, renamed = desired(booster("m")), booster("m")
    renamed["spec"]["backend"]["name"] = "c"
    second = desired(renamed, first, servings=[first.children.serving])
    serving = second.children.serving
    for result in (
        second,
        desired(renamed, second, first),
        desired(renamed, servings=[restored(serving)]),
    ):
        assert (result.model.child_name, result.revision) == ("m-b", second.revision)
    copied = desired(renamed, servings=[restored(serving, name="copy")])
    assert copied.model.child_name == "m-c"


def test_the_services_port_outlasts_the_loss_of_all_but_one_of_its_records():
    before, moved = desired(booster("m")), booster("m", worker(config={"port": 9000}))
    first = before.children
    updated = desired(moved, before, servings=[first.serving])
    for result in (
        updated,
        desired(moved | {"status": {"url": first.url}}),
        desired(moved, services=[restored(first.service)]),
        desired(moved, updated),
    ):
        assert result.children.url == first.url
        assert result.children.service["spec"] == first.service["spec"]
    assert desired(moved).children.url.endswith(":9000")


def named(name, **config):
    return booster("m", worker(config={"served-model-name": name, **config}))


def after(manifest, *earlier, serves):
    status = {"currentRevision": serves.revision}
    return desired(manifest, *earlier, servings=[earlier[0].children.serving | {"status": status}])


def served_names(result):
    (role,) = result.children.serving["spec"]["template"]["roles"]
    arguments = role["entryTemplate"]["spec"]["containers"][0]["args"]
    return arguments[arguments.index("--served-model-name") + 1 :]


def test_vllm_keeps_the_names_that_have_served_until_a_list_retires_them():
    first = desired(named("$$(A)"))
    typo = after(named("typo"), first, serves=first)
    second = after(named("b"), typo, first, serves=first)
    assert served_names(second) == ["b", "$$(A)"]
    assert served_names(after(named("b", seed=1), second, serves=second)) == ["b", "$$(A)"]
    assert served_names(after(named(["b"]), second, serves=second)) == ["b"]
    assert after(named("b"), second, first, serves=second).stored == second.stored


def test_a_pod_template_may_use_the_ports_name_for_another_port():
    engine = {"name": "engine", "ports": [{"name": "engine", "containerPort": 1}]}
    children = convert(booster("m", worker(podTemplate={"spec": {"containers": [engine]}})))
    assert children.service["spec"]["ports"][0]["targetPort"] == 8000


def test_only_the_last_four_former_names_keep_a_route():
    routes = []
    for name in "abcdefc":
        manifest = booster("m")
        manifest["spec"]["name"] = name
        routes = with_former(convert(manifest).route, [decoded(ObjectWithSpec, r) for r in routes])
    assert [each["spec"]["modelName"] for each in routes] == list("bdefc")
