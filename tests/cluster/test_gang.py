"""PodGroups under a small CRD and under Volcano's real one. No Volcano scheduler runs."""

import pytest

from plainserve import crds
from plainserve.api import kinds, labels
from plainserve.api.meta import Object, ObjectMeta
from plainserve_localcluster.control_plane import CRD, ControlPlane
from plainserve_localcluster.processes import wait_until
from plainserve_serving.manifests.pod_group import pod_group_spec
from plainserve_serving.spec import read_spec
from tests.support.manifests import booster, disaggregated, image, role, serving, with_cpu, worker
from tests.support.models import uid, uids
from tests.support.other_crds import SOURCES, other_crds
from tests.support.stack import running_stack
from tests.support.webhook import Webhook, deny


@pytest.fixture(scope="module", params=SOURCES)
def source(request):
    return request.param


@pytest.fixture(scope="module")
def stack(programs, tmp_path_factory, source):
    directory = tmp_path_factory.mktemp("gang")
    with (
        ControlPlane(
            programs, directory, [*crds.definitions(), *other_crds(source, kinds.POD_GROUP)]
        ) as plane,
        running_stack(plane, directory) as running,
    ):
        yield running


def pod_group(stack, name, probe=lambda _: True):
    return wait_until(
        lambda: (found := stack.get(kinds.POD_GROUP, name)) and probe(found) and found,
        f"the PodGroup {name}",
    )


def test_a_pod_group_describes_its_gang_and_follows_the_spec(stack):
    prefill = role("prefill", workers=2, replicas=3)
    prefill["entryTemplate"]["spec"]["containers"][0]["resources"] = {
        "limits": {"nvidia.com/gpu": 2, "cpu": 4},
        "requests": {"cpu": "500m"},
    }
    prefill["entryTemplate"]["spec"]["initContainers"] = [
        {
            "name": "sidecar",
            "image": image(),
            "restartPolicy": "Always",
            "resources": {"requests": {"cpu": "250m", "memory": "1Gi"}},
        },
        {"name": "downloader", "image": image(), "resources": {"requests": {"memory": "2Gi"}}},
    ]
    prefill["workerTemplate"]["spec"]["containers"][0]["resources"] = {
        "limits": {"nvidia.com/gpu": "1"}
    }
    topology = {
        "groupPolicy": {"mode": "soft", "highestTierAllowed": 2},
        "rolePolicy": {"highestTierAllowed": 1},
    }
    group = {"gangPolicy": {"minRoleReplicas": {"prefill": 2}}, "networkTopology": topology}
    model = stack.create(
        serving("gang", prefill, role("decode"), schedulerName="volcano", group=group)
    )
    pod, stored = model.wait_pod("0-prefill-1-2"), pod_group(stack, "gang-0")

    spec = stored["spec"]
    assert (spec["minMember"], spec["networkTopology"]) == (7, topology["groupPolicy"])
    assert spec["minResources"] == {"cpu": "1500m", "memory": "6Gi", "nvidia.com/gpu": "8"}
    assert spec["subGroupPolicy"][0] == {
        "name": "prefill",
        "labelSelector": {"matchLabels": {labels.SERVING_NAME: "gang", labels.ROLE: "prefill"}},
        "matchLabelKeys": [labels.ROLE_ID],
        "subGroupSize": 3,
        "minSubGroups": 2,
        "networkTopology": {"mode": "hard", "highestTierAllowed": 1},
    }
    assert {labels.POD_GROUP: "gang-0", labels.TASK_SPEC: "prefill-1"}.items() <= pod["metadata"][
        "annotations"
    ].items()
    first_pod = model.pod_events()[0]["object"]
    assert int(stored["metadata"]["resourceVersion"]) < int(
        first_pod["metadata"]["resourceVersion"]
    )

    model.set("template/roles/1/replicas", 4)
    pod_group(stack, "gang-0", lambda found: found["spec"]["minMember"] == 10)
    model.patch({"metadata": {"annotations": {labels.QUEUE_NAME: "research"}}})
    pod_group(stack, "gang-0", lambda found: found["spec"]["queue"] == "research")
    model.patch({"metadata": {"annotations": {labels.QUEUE_NAME: None}}})
    pod_group(stack, "gang-0", lambda found: found["spec"].get("queue") == spec.get("queue"))
    model.wait_ready()
    with stack.no_writes():
        stack.restart(stack.services.serving)


def test_pod_groups_come_and_go_with_their_groups(stack):
    spec = {"replicas": 2, "schedulerName": "volcano", "recoveryPolicy": "ServingGroupRecreate"}
    model = stack.create(serving("many", role("any", replicas=2), **spec))
    model.wait_ready()
    first, second = pod_group(stack, "many-0"), pod_group(stack, "many-1")
    stack.delete(kinds.POD_GROUP, "many-1")
    pod_group(stack, "many-1", lambda found: uid(found) != uid(second))
    stack.delete(kinds.POD, "many-0-any-0-0", gracePeriodSeconds=0)
    pod_group(stack, "many-0", lambda found: uid(found) != uid(first))
    model.set("replicas", 1)
    wait_until(
        lambda: len(stack.list(kinds.POD_GROUP, f"{labels.SERVING_NAME}=many")) == 1, "one PodGroup"
    )


def test_another_scheduler_gets_no_pod_group(stack):
    model = stack.create(serving("plain"))
    assert labels.POD_GROUP not in model.wait_pod()["metadata"]["annotations"]
    assert stack.get(kinds.POD_GROUP, "plain-0") is None


def test_the_member_that_does_not_fit_is_blamed(stack):
    def schedulable(status):
        status["conditions"][0].update(
            reason="Schedulable", message="Pod can possibly be assigned to node-1"
        )

    model = stack.create(
        serving(
            "fit",
            role("a", "manual", workers=1),
            role("b", "manual", workers=1),
            schedulerName="volcano",
        )
    )
    for slot, pod in model.wait_pods(4).items():
        stack.play_edited(
            pod, "insufficient-gpu", (lambda _: None) if slot == "0-b-0-1" else schedulable
        )
    stack.settle()
    assert model.wait_reason("PodSchedulingFailed")["message"].startswith("fit-0-b-0-1: ")


def without_scheduler(manifest):
    del manifest["spec"]["schedulerName"]
    return manifest


def minimums(found):
    spec = found["spec"]
    sub_groups = [
        (policy["subGroupSize"], policy["minSubGroups"]) for policy in spec["subGroupPolicy"]
    ]
    return spec["minMember"], spec["minResources"].get("nvidia.com/gpu"), sub_groups


def test_only_pods_that_need_each_other_form_a_gang(stack):
    gpus = {"resources": {"limits": {"nvidia.com/gpu": 4}}, "replicas": 3}
    models = stack.create_ready(
        booster("lone", worker(**gpus), schedulerName="volcano"),
        booster("spans", worker(pods=2, **gpus)),
        disaggregated("split", gpus, gpus),
        serving("own", role(replicas=3), schedulerName="volcano"),
        serving(
            "all",
            role(replicas=3),
            schedulerName="volcano",
            group={"gangPolicy": {}},
        ),
    )
    assert [minimums(pod_group(stack, f"{model.serving.name}-0")) for model in models] == [
        (1, "4", [(1, 1)]),
        (2, "8", [(2, 1)]),
        (2, "8", [(1, 1), (1, 1)]),
        (1, None, [(1, 1)]),
        (3, None, [(1, 3)]),
    ]


def test_a_gang_policy_that_kthena_left_on_a_boosters_child_ties_no_engines_together(stack):
    (model,) = stack.create_ready(booster("left", worker(replicas=3), schedulerName="volcano"))
    model.serving.set("template/gangPolicy", {"minRoleReplicas": {"leader": 3}})
    model.serving.wait_ready()
    stack.settle()
    assert pod_group(stack, "left-b-0")["spec"]["minMember"] == 1


@pytest.mark.parametrize(("workers", "members"), [(0, 1), (1, 6)])
def test_without_subgroups_no_gang_is_made_of_parts_of_replicas(workers, members):
    spec = read_spec("m", serving("m", role(replicas=3, workers=workers))["spec"])
    owner, roles = Object(ObjectMeta("m", "ns", "uid")), [(spec.revision.roles["leader"], 3)]
    assert pod_group_spec(owner, spec, roles, sub_groups=False)["minMember"] == members


def test_a_model_that_names_no_scheduler_gets_volcano_only_if_it_needs_it(stack):
    queued = booster("needs-queue")
    queued["metadata"]["annotations"] = {labels.QUEUE_NAME: "research"}
    topology = {"networkTopology": {"groupPolicy": {"highestTierAllowed": 1}}}
    cases = [
        (booster("needs-none", worker(replicas=2), replicas=2), "default-scheduler"),
        (without_scheduler(serving("needs-nothing", role(replicas=2))), "default-scheduler"),
        (booster("needs-peer", worker(pods=2)), "volcano"),
        (without_scheduler(serving("needs-roles", role(), role("decode"))), "volcano"),
        (without_scheduler(serving("needs-topology", group=topology)), "volcano"),
        (queued, "volcano"),
        (booster("needs-own", worker(podTemplate={"spec": {"schedulerName": "own"}})), "own"),
    ]
    models = stack.create_ready(*(manifest for manifest, _ in cases))
    assert [m.wait_pod()["spec"]["schedulerName"] for m in models] == [name for _, name in cases]

    # An edit that calls for a gang brings Volcano, and no edit takes it away again.
    models[0].set("backend/workers/0/pods", 2)
    models[1].set("template/roles/0", role(workers=1))
    for model in models[:2]:
        assert model.wait_pod("1-leader-0-1")["spec"]["schedulerName"] == "volcano"
    models[2].set("backend/workers/0/pods", 1)
    assert models[2].wait_pod("1-leader-0-0")["spec"]["schedulerName"] == "volcano"


@pytest.mark.parametrize("field", ["annotations", "labels"])
def test_a_booster_names_its_queue(stack, field):
    def queue_is(name):
        return lambda found: found["spec"].get("queue", "default") == name

    named = {"metadata": {field: {labels.QUEUE_NAME: "research"}}}
    model, in_template = stack.create_ready(
        booster(f"own-{field}"), booster(f"pod-{field}", worker(podTemplate=named))
    )
    pod_group(stack, f"{in_template.serving.name}-0", queue_is("research"))
    pods = uids(model.pods())
    model.patch(named)
    pod_group(stack, f"{model.serving.name}-0", queue_is("research"))
    model.patch({"metadata": {field: {labels.QUEUE_NAME: None}}})
    pod_group(stack, f"{model.serving.name}-0", queue_is("default"))
    model.serving.patch({"metadata": {"annotations": {labels.QUEUE_NAME: "on-the-child"}}})
    stack.settle()
    pod_group(stack, f"{model.serving.name}-0", queue_is("on-the-child"))
    assert uids(model.pods()) == pods


def reserves(amounts):
    return lambda found: found["spec"].get("minResources", {}) == amounts


def test_a_group_whose_pods_are_refused_reserves_nothing(stack):
    leader = with_cpu(role(recording="manual"), "16")
    leader["entryTemplate"]["spec"]["priorityClassName"] = "late"
    model = stack.create(serving("refused", leader, schedulerName="volcano"))
    model.wait_reason("PodCreationFailed")
    stack.restart(stack.services.serving)
    stack.settle()
    empty = pod_group(stack, "refused-0", reserves({}))
    classes = "/apis/scheduling.k8s.io/v1/priorityclasses"
    stack.cluster.request("POST", classes, {"metadata": {"name": "late"}, "value": 1})
    # A new one, as Volcano does not check again a group that it has admitted.
    assert uid(pod_group(stack, "refused-0", reserves({"cpu": "16"}))) != uid(empty)
    stack.play(model.wait_pod(), "healthy")
    model.wait_ready()


def test_a_gang_that_a_quota_cuts_short_reserves_nothing(stack):
    stack.settle()
    with stack.quota({"pods": len(stack.list(kinds.POD)) + 1}):
        model = stack.create(
            serving("cut", with_cpu(role(workers=2), "4"), schedulerName="volcano")
        )
        model.wait_reason("PodCreationFailed")
        pod_group(stack, "cut-0", reserves({}))
    model.wait_ready()
    pod_group(stack, "cut-0", reserves({"cpu": "4"}))


def test_a_replacement_is_admitted_for_its_own_requests_alone(stack):
    roles = with_cpu(role("a", "manual"), "1"), with_cpu(role("b", "manual"), "2")
    model = stack.create(serving("partly", *roles, schedulerName="volcano"))
    pods = model.wait_pods(2)
    stack.play(pods["0-a-0-0"], "still-loading")
    stack.play(pods["0-b-0-0"], "insufficient-gpu")
    pod_group(stack, "partly-0", reserves({"cpu": "2"}))
    stack.play(pods["0-b-0-0"], "healthy")
    pod_group(stack, "partly-0", reserves({"cpu": "3"}))


def test_running_pods_join_the_gang_of_a_model_that_is_switched_to_volcano(stack):
    (model,) = stack.create_ready(serving("switched", role(workers=1), recoveryPolicy="None"))
    before = model.pods()
    model.set("schedulerName", "volcano")
    wanted = pod_group(stack, "switched-0")["spec"]["minMember"]
    stack.delete_pod(before["0-leader-0-1"])
    assert (
        model.wait_pod("0-leader-0-1", replacing=before["0-leader-0-1"])["spec"]["schedulerName"]
        == "volcano"
    )

    def members(pods):
        return [
            p
            for p in pods.values()
            if p["metadata"]["annotations"].get(labels.POD_GROUP) == "switched-0"
        ]

    pods = model.wait_pods(lambda pods: len(members(pods)) == wanted, "a whole gang")
    assert uid(pods["0-leader-0-0"]) == uid(before["0-leader-0-0"])


def test_the_crd_may_go_and_come_at_run_time(stack, source):
    chose_volcano = stack.create(booster("early", worker(pods=2)))
    chose_volcano.wait_ready()
    stack.cluster.request("DELETE", CRD.path("", kinds.POD_GROUP.crd_name))
    wait_until(
        lambda: stack.cluster.get(CRD, "", kinds.POD_GROUP.crd_name) is None, "the CRD to go"
    )
    running = uids(chose_volcano.pods())

    manifest = serving("absent", role(recording="manual"), schedulerName="volcano")
    unnamed = serving("unnamed", role(workers=1))
    del unnamed["spec"]["schedulerName"]
    (picked_before,) = stack.create_ready(unnamed)
    model, rescued = (
        stack.create(manifest),
        stack.create(manifest | {"metadata": {"name": "rescued"}}),
    )
    pod = model.wait_pod()
    assert (pod["spec"]["schedulerName"], pod["metadata"]["annotations"].get(labels.POD_GROUP)) == (
        "volcano",
        None,
    )
    message = model.wait_reason("SchedulerNotResponding")["message"]
    assert message.endswith(
        'the scheduler "volcano". Install it, or set schedulerName to default-scheduler.'
    )

    # Following the hint helps, though the scheduler is no part of a revision.
    waiting = rescued.wait_pod()
    rescued.set("schedulerName", "default-scheduler")
    assert rescued.wait_pod(replacing=waiting)["spec"]["schedulerName"] == "default-scheduler"

    stack.plane.install(other_crds(source, kinds.POD_GROUP))
    assert pod_group(stack, "absent-0")["spec"]["minMember"] == 1
    model.wait_pods(
        lambda pods: (
            pods["0-leader-0-0"]["metadata"]["annotations"].get(labels.POD_GROUP) == "absent-0"
        )
    )
    assert (chose_volcano.serving.get()["spec"]["schedulerName"], uids(chose_volcano.pods())) == (
        "volcano",
        running,
    )

    # A ModelServing that names no scheduler keeps its first pick, also through a restart.
    picked_after = stack.create(unnamed | {"metadata": {"name": "unnamed-later"}})
    assert picked_after.wait_pod()["spec"]["schedulerName"] == "volcano"
    stack.restart(stack.services.serving)
    picked_before.set("replicas", 2)
    assert picked_before.wait_pod("1-leader-0-0")["spec"]["schedulerName"] == "default-scheduler"


def test_a_pod_group_has_the_priority_of_its_pods(stack):
    classes = "/apis/scheduling.k8s.io/v1/priorityclasses"
    stack.cluster.request("POST", classes, {"metadata": {"name": "urgent"}, "value": 1000})
    leader = role()
    leader["entryTemplate"]["spec"]["priorityClassName"] = "urgent"
    model = stack.create(serving("ranked", leader, schedulerName="volcano"))
    assert pod_group(stack, "ranked-0")["spec"]["priorityClassName"] == "urgent"
    model.wait_ready()
    model.set("template/roles/0", role())
    pod_group(stack, "ranked-1", lambda found: "priorityClassName" not in found["spec"])


def test_an_update_waits_while_its_pod_group_would_be_refused(stack):
    (model,) = stack.create_ready(serving("denied", schedulerName="volcano"))
    before = model.wait_pod()
    with Webhook(stack.plane, stack.namespace, deny, kind=kinds.POD_GROUP):
        model.set("template/roles/0", role(version=2))
        model.wait_reason("PodCreationFailed", "the PodGroup cannot be created")
        assert not model.deleted_pods()
    model.wait_ready()
    assert uid(model.only_pod()) != uid(before)
