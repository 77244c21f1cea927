"""A deletion that does not finish is named 30 seconds after it should have."""

from plainserve.api import kinds
from plainserve_localcluster.processes import wait_until
from tests.support.asking import explained
from tests.support.manifests import booster, role, serving
from tests.support.models import uid
from tests.support.stack import TO_THE_END
from tests.support.status_rules import main_condition

FINALIZER = "example.com/hold"
HOLD = {"metadata": {"finalizers": [FINALIZER]}}
RELEASE = {"metadata": {"finalizers": None}}


def quick(name, **spec):
    leader = role()
    leader["entryTemplate"]["spec"]["terminationGracePeriodSeconds"] = 1
    return serving(name, leader, **spec)


def test_status_names_the_pod_and_what_holds_it(stack):
    """All cases at once, since each takes half a minute."""
    held, unstopped, shrunk, going = stack.create_ready(
        booster("held"), quick("unstopped"), quick("shrunk", replicas=2), booster("going")
    )
    again, parent, lost = stack.create_ready(quick("again"), booster("parent"), quick("lost"))
    (forgotten,) = stack.create_ready(quick("forgotten"))
    with_finalizer = [model.wait_pod() for model in (held, going, again)]
    with_finalizer.append(shrunk.wait_pod("1-leader-0-0"))
    for pod in with_finalizer:
        stack.patch(kinds.POD, pod, HOLD)
    on_node = unstopped.wait_pod()
    stack.kubelet.never_stops |= {uid(on_node), uid(lost.wait_pod()), uid(forgotten.wait_pod())}
    parent.serving.patch(HOLD)

    stack.delete_pod(with_finalizer[0])
    stack.delete_pod(on_node)
    scaled = shrunk.set("replicas", 1)
    stack.delete(going.kind, going.name, propagationPolicy="Foreground")
    stack.delete(lost.kind, lost.name, propagationPolicy="Foreground")
    forgotten.delete()
    for model in (lost, forgotten):
        model.wait_pods(lambda pods: "deletionTimestamp" in pods["0-leader-0-0"]["metadata"])
        stack.play(model.wait_pod(), "node-lost", TO_THE_END)
    parent.serving.delete()
    again.delete()
    stack.create(quick("again"))
    stack.settle()
    assert main_condition(held.get())["reason"] == "ModelProcessing"

    for model in (held, going):
        message = model.wait_reason("PodStuckTerminating", FINALIZER, 90)["message"]
        assert message.startswith(f"{model.name}-b-0-leader-0-0: ")
    assert held.status["modelStatus"]["lastFailureInfo"]["cause"] == "FinalizerPending"
    assert held.status["modelStatus"]["states"] == {"activeModelState": "FailedToLoad"}
    told = explained(stack.plane.kubeconfig, stack.namespace, held.name)["failure"]
    assert (told["reason"], told["cause"]) == ("PodStuckTerminating", "FinalizerPending")
    unstopped.wait_reason("PodStuckTerminating", "the node simulated-node has not stopped it")
    shrunk.wait_reason("AllGroupsReady", "Also PodStuckTerminating: shrunk-1-leader-0-0")
    assert {reason for reason, _ in shrunk.shown(since=scaled)} == {"AllGroupsReady"}
    again.wait_reason("PodStuckTerminating", FINALIZER)
    parent.wait_reason("ModelAbnormal", FINALIZER)
    wait_until(lambda: lost.get() is None, "the pod on the lost node to be deleted by force")
    forgotten.wait_pods(0)

    for pod in with_finalizer:
        stack.patch(kinds.POD, pod, RELEASE)
    stack.delete(kinds.POD, on_node["metadata"]["name"], gracePeriodSeconds=0)
    parent.serving.patch(RELEASE)
    for model in (held, unstopped, again, parent):
        model.wait_ready()
    shrunk.wait(lambda obj: main_condition(obj)["message"] == "All groups are ready.", "the end")
    wait_until(lambda: going.get() is None, "the deletion to end")


def test_a_deleted_model_names_its_finalizer_and_follows_its_pods(stack):
    for model in stack.create_ready(serving("kept-s", role(workers=1)), booster("kept-b")):
        model.patch(HOLD)
        model.delete()
        model.wait(lambda obj: FINALIZER in main_condition(obj)["message"], "the finalizer")
        assert model.status["modelStatus"]["available"]
        stack.play(model.wait_pod(), "image-not-found")
        obj = model.wait(lambda obj: not obj["status"]["modelStatus"]["available"], "the loss")
        assert "is being deleted" in main_condition(obj)["message"]
        model.patch(RELEASE)
