"""The objects of a ModelServing, and scaling its groups and roles."""

import pytest

from plainserve.api import kinds, labels
from plainserve_localcluster.processes import wait_until
from tests.support.manifests import disaggregated, image, role, serving, template
from tests.support.models import uid, uids
from tests.support.rollouts import label, set_cost, versions
from tests.support.status_rules import conditions, main_condition


def services(stack, model):
    return stack.list(kinds.SERVICE, f"{labels.SERVING_NAME}={model.name}")


def test_pods_and_services_have_kthenas_names_labels_and_variables(stack):
    prefill = role("prefill", workers=1)
    prefill["workerTemplate"]["metadata"] = {
        "labels": {"team": "a", labels.ROLE: "forged", labels.ENTRY: "true"},
        "annotations": {"note": "kept"},
    }
    prefill["workerTemplate"]["spec"] |= {
        "initContainers": [
            {
                "name": "first",
                "image": image(),
                "env": [{"name": "WORKER_INDEX", "value": "9"}, {"name": "A", "value": "b"}],
            }
        ],
    }
    model = stack.create(serving("shape", prefill, role("decode")))
    stored = model.wait_ready()
    pods = model.pods()
    assert set(pods) == {"0-prefill-0-0", "0-prefill-0-1", "0-decode-0-0"}

    worker, replica = (
        pods["0-prefill-0-1"],
        {labels.GROUP_NAME: "shape-0", labels.ROLE: "prefill", labels.ROLE_ID: "prefill-0"},
    )
    assert worker["metadata"]["labels"] == replica | {
        "team": "a",
        labels.SERVING_NAME: "shape",
        labels.REVISION: stored["status"]["updateRevision"],
        labels.ROLE_TEMPLATE_HASH: label(pods["0-prefill-0-0"], labels.ROLE_TEMPLATE_HASH),
    }
    assert label(pods["0-prefill-0-0"], labels.ENTRY) == "true"
    assert worker["metadata"]["annotations"]["note"] == "kept"
    assert worker["spec"]["schedulerName"] == "default-scheduler"
    (owner,) = worker["metadata"]["ownerReferences"]
    assert (owner["uid"], owner["controller"], owner["blockOwnerDeletion"]) == (
        uid(stored),
        True,
        True,
    )
    assert [(v["name"], v["value"]) for v in worker["spec"]["initContainers"][0]["env"]] == [
        ("A", "b"),
        ("GROUP_SIZE", "2"),
        ("ENTRY_ADDRESS", f"shape-0-prefill-0-0.{stack.namespace}"),
        ("WORKER_INDEX", "1"),
    ]

    ((name, service),) = services(stack, model).items()
    assert name == "shape-0-prefill-0-0"
    assert (service["spec"]["clusterIP"], service["spec"]["publishNotReadyAddresses"]) == (
        "None",
        True,
    )
    assert service["spec"]["selector"] == replica | {labels.ENTRY: "true"}


def test_create_change_and_delete(stack):
    model = stack.create(serving("life"))
    model.wait_ready()
    model.set("template/roles/0", role(version=2))
    model.wait_ready()
    assert versions(model.pods()) == {"1-leader-0-0": 2}
    model.delete()
    assert model.wait_pods(0) == {}


@pytest.mark.parametrize(
    ("name", "field", "slots"),
    [
        ("groups", "replicas", ["0-leader-0-0", "1-leader-0-0", "2-leader-0-0"]),
        ("roles", "template/roles/0/replicas", ["0-leader-0-0", "0-leader-1-0", "0-leader-2-0"]),
    ],
)
def test_scaling_up_and_down_and_through_zero(stack, name, field, slots):
    model = stack.create(serving(name))
    revision, first = model.wait_ready()["status"]["updateRevision"], uids(model.pods())
    model.set(field, 3)
    model.wait_ready()
    assert list(model.pods()) == slots
    model.set(field, 1)
    status = model.wait_scaled_down(1)["status"]
    assert uids(model.pods()) == first
    assert (status["replicas"], status["availableReplicas"], status["updateRevision"]) == (
        1,
        1,
        revision,
    )

    model.set(field, 0)
    status = model.wait_scaled_down(0)["status"]["modelStatus"]
    assert (model.pods(), status["available"], status["states"]) == (
        {},
        False,
        {"activeModelState": "Standby"},
    )
    model.set(field, 1)
    assert model.wait_ready()["status"]["modelStatus"]["available"]


def test_a_model_created_with_no_groups_gets_a_status(stack):
    status = stack.create(serving("none", replicas=0)).wait_ready()["status"]
    assert (status["replicas"], status["currentRevision"]) == (0, status["updateRevision"])


def test_services_follow_their_groups_and_return_when_deleted(stack):
    model = stack.create(serving("served", role(workers=1), replicas=3))
    model.wait_ready()
    assert len(services(stack, model)) == 3
    model.set("replicas", 1)
    model.wait_scaled_down(2)
    ((name, service),) = wait_until(
        lambda: len(found := services(stack, model)) == 1 and found, "one Service"
    ).items()
    pods = uids(model.pods())
    stack.delete(kinds.SERVICE, name)
    wait_until(
        lambda: (back := stack.get(kinds.SERVICE, name)) and uid(back) != uid(service),
        "the Service",
    )
    assert (main_condition(model.get())["status"], uids(model.pods())) == ("True", pods)


def test_two_host_aliases_with_one_address_are_kept(stack):
    aliases = [{"ip": "127.0.0.1", "hostnames": ["a"]}, {"ip": "127.0.0.1", "hostnames": ["b"]}]
    model = stack.create(serving("aliases", role(entryTemplate=template(hostAliases=aliases))))
    assert model.wait_pod()["spec"]["hostAliases"] == aliases


def test_events_tell_of_each_role_replica(stack):
    model = stack.create(serving("told", role(replicas=2)))
    model.wait_ready()
    model.set("template/roles/0/replicas", 1)
    events = wait_until(lambda: len(found := model.events()) >= 5 and found, "five Events")
    assert sorted((e["reason"], e["message"].split()[1]) for e in events) == [
        ("RoleCreating", "leader-0"),
        ("RoleCreating", "leader-1"),
        ("RoleDeleting", "leader-1"),
        ("RoleRunning", "leader-0"),
        ("RoleRunning", "leader-1"),
    ]
    assert {(e["type"], e["source"]["component"], "told-0" in e["message"]) for e in events} == {
        ("Normal", "modelserving-controller", True)
    }


LEVELS = [("replicas", "{}-leader-0-0"), ("template/roles/0/replicas", "0-leader-{}-0")]


def four(stack, name, field):
    model = stack.create(serving(f"{name}-{len(field)}"))
    model.set(field, 4)
    model.wait_ready()
    return model


@pytest.mark.parametrize(("field", "slot"), LEVELS)
def test_the_costliest_stays_and_gaps_are_filled_from_below(stack, field, slot):
    model = four(stack, "cost", field)
    set_cost(
        model,
        {slot.format(1): 10, slot.format(2): 20, slot.format(3): 30},
    )
    model.set(field, 1)
    model.wait_scaled_down(1)
    (survivor,) = model.pods().values()
    assert list(model.pods()) == [slot.format(3)]

    stack.delete_pod(survivor)
    model.wait_pod(slot.format(3), replacing=survivor)
    model.set(field, 2)
    model.wait_ready()
    assert list(model.pods()) == [slot.format(0), slot.format(3)]


@pytest.mark.parametrize(("field", "slot"), LEVELS)
def test_an_unready_one_goes_first(stack, field, slot):
    model = four(stack, "unready", field)
    stack.play(model.pods()[slot.format(1)], "still-loading")
    model.wait(lambda obj: main_condition(obj)["status"] == "False", "an unready group")
    model.set(field, 3)
    model.wait_scaled_down(3)
    assert list(model.pods()) == [slot.format(n) for n in (0, 2, 3)]


def test_groups_and_roles_scale_down_together_by_cost(stack):
    model = stack.create(serving("both", role("prefill", replicas=2), role("decode"), replicas=2))
    model.wait_ready()
    set_cost(
        model, {"0-prefill-0-0": 1, "0-prefill-1-0": 2, "1-prefill-0-0": 3, "1-prefill-1-0": 4}
    )
    model.patch(
        [
            {"op": "add", "path": f"/spec/{path}", "value": 1}
            for path in ("replicas", "template/roles/0/replicas")
        ]
    )
    model.wait_scaled_down(2)
    assert set(model.pods()) == {"1-prefill-1-0", "1-decode-0-0"}


def test_the_scale_subresource_selects_one_pod_of_each_group(stack):
    model = stack.create(serving("scaled", role(replicas=2, workers=1), role("other")))
    model.patch({"spec": {"replicas": 2}}, "scale")
    model.wait_ready()
    set_cost(model, {"1-leader-1-0": 5})
    model.set("template/roles/0/replicas", 1)
    model.wait_ready()
    scale = stack.cluster.request(
        "GET", kinds.MODEL_SERVING.path(stack.namespace, "scaled", "scale")
    )["status"]
    assert scale["replicas"] == 2
    expected = {"scaled-0-leader-0-0", "scaled-1-leader-1-0"}
    wait_until(
        lambda: set(stack.list(kinds.POD, scale["selector"])) == expected, "one pod per group"
    )


def test_a_pod_that_turns_unready_makes_its_group_unavailable(stack):
    model = stack.create(serving("latch", replicas=11))
    model.wait_ready()
    model.set("replicas", 12)
    before, pods = conditions(model.wait_ready()), model.pods()
    stack.play(pods["11-leader-0-0"], "loses-readiness", 60)
    stack.play(pods["2-leader-0-0"], "loses-readiness", 60)
    message = model.wait_reason("EngineNotReady", "2 of 12 groups")["message"]
    assert message.startswith("latch-2-leader-0-0: ")
    assert (model.status["availableReplicas"], model.status["modelStatus"]["available"]) == (
        10,
        True,
    )
    for slot in ("2-leader-0-0", "11-leader-0-0"):
        stack.play(pods[slot], "healthy")
    after = conditions(model.wait_ready())
    # A condition that turns False takes a new reason and message with it.
    assert after["Progressing"]["reason"] == before["Progressing"]["reason"] == "AllGroupsReady"


def test_progress_names_groups_by_ordinal(stack):
    model = stack.create(serving("named", role(recording="manual"), replicas=3))
    pods = model.wait_pods(3)
    stack.play(pods["1-leader-0-0"], "healthy")
    model.wait_reason("GroupProgressing", "Waiting for named-0, named-2.")
    set_cost(model, {"2-leader-0-0": 5})
    model.set("replicas", 2)
    assert model.wait_reason("GroupProgressing", "Waiting for named-2.")


def test_the_plugin_edits_the_pods_in_its_scope(stack):
    config = {
        "annotations": {"tweaked": "yes"},
        "env": [{"name": "TWEAKED", "value": "1"}],
        "runtimeClassName": "tweaked",
    }
    plugin = {
        "name": "demo-pod-tweaks",
        "config": config,
        "scope": {"roles": ["a"], "target": "Worker"},
    }
    model = stack.create(
        serving("tweaks", role("a", workers=1), role("b", workers=1), plugins=[plugin])
    )
    model.wait_reason("PodCreationFailed", 'RuntimeClass "tweaked" not found')
    stack.cluster.request(
        "POST",
        "/apis/node.k8s.io/v1/runtimeclasses",
        {"metadata": {"name": "tweaked"}, "handler": "runc"},
    )
    model.wait_ready()
    marks = {
        slot: (
            pod["metadata"]["annotations"].get("tweaked"),
            pod["spec"].get("runtimeClassName"),
            pod["spec"]["containers"][0]["env"][-1]["name"],
        )
        for slot, pod in model.pods().items()
    }
    assert marks.pop("0-a-0-1") == ("yes", "tweaked", "TWEAKED")
    assert set(marks.values()) == {(None, None, "WORKER_INDEX")}


def test_an_entry_pod_keeps_its_name_until_its_workers_have_drained(stack):
    model = stack.create(serving("draining", role(workers=1), replicas=2))
    model.wait_ready()
    worker = model.wait_pod("1-leader-0-1")
    stack.patch(kinds.POD, worker, {"metadata": {"finalizers": ["example.com/drain"]}})
    model.set("replicas", 1)
    model.wait_pods(3)
    stack.settle()
    assert "draining-1-leader-0-0" in services(stack, model)
    stack.patch(kinds.POD, worker, {"metadata": {"finalizers": None}})
    wait_until(lambda: list(services(stack, model)) == ["draining-0-leader-0-0"], "it to go")


def test_a_model_with_one_half_at_zero_says_which_is_missing(stack):
    (model,) = stack.create_ready(disaggregated("halved"))
    model.serving.set("template/roles/1/replicas", 0)
    missing = "spec.backend.workers[1].replicas: is 0, so the decode half of the model is missing"
    model.wait_reason("InvalidSpec", missing)
    assert list(model.wait_pods(1)) == ["0-prefill-0-0"]
    assert not model.status["modelStatus"]["available"]

    model.serving.set("template/roles/0/replicas", 0)
    model.wait_pods(0)
    assert model.wait_ready()["status"]["modelStatus"]["states"] == {"activeModelState": "Standby"}
