"""Through any edit, the Service and Kthena's router reach ready pods, and only pods that answer.

No request is sent. Each stored state of the pods, the Service and the ModelServer is judged by the
rules of Kubernetes' endpoint controller and of the router.
"""

import itertools

import pytest

from plainserve import crds
from plainserve.api import kinds, labels
from plainserve_localcluster.control_plane import ControlPlane
from plainserve_localcluster.processes import wait_until
from tests.support.history import History
from tests.support.manifests import booster, rolling, worker
from tests.support.models import is_ready, uid, uids
from tests.support.other_crds import other_crds

# As on the pods of earlier releases, the port lacks our name.
WEB = {"containerPort": 8000, "name": "web"}
UNNAMED = {"spec": {"containers": [{"name": "engine", "ports": [WEB]}]}}
NO_TRIAL = {"trial": False}


@pytest.fixture(scope="module")
def plane(programs, tmp_path_factory):
    definitions = [*crds.definitions(), *other_crds("small", kinds.MODEL_SERVER, kinds.MODEL_ROUTE)]
    with ControlPlane(programs, tmp_path_factory.mktemp("plane"), definitions) as running:
        yield running


def values_of(pod, flag):
    arguments = pod["spec"]["containers"][0]["args"]
    rest = arguments[arguments.index(flag) + 1 :] if flag in arguments else []
    return list(itertools.takewhile(lambda word: not word.startswith("--"), rest))


def port_of(pod):
    return int(next(iter(values_of(pod, "--port")), 8000))


def selected(pods, selector):
    return [p for p in pods if is_ready(p) and selector.items() <= p["metadata"]["labels"].items()]


def through_service(service, pods):
    """For each pod that gets requests, whether it answers them."""
    target = service["spec"]["ports"][0]["targetPort"]
    for pod in selected(pods, service["spec"]["selector"]):
        named = {p.get("name"): p["containerPort"] for p in pod["spec"]["containers"][0]["ports"]}
        if port := named.get(target) if isinstance(target, str) else target:
            yield port == port_of(pod)


def through_router(server, pods):
    spec = server["spec"]
    for pod in selected(pods, spec["workloadSelector"]["matchLabels"]):
        knows_name = spec["model"] in values_of(pod, "--served-model-name")
        yield knows_name and spec["workloadPort"]["port"] == port_of(pod)


class Callers:
    """Creates a model, and watches what its callers would get from then on."""

    def __init__(self, stack, manifest):
        self._stack = stack
        for kind in (kinds.SERVICE, kinds.MODEL_SERVER):
            if kind.name not in stack.history:
                stack.history[kind.name] = History(stack.cluster, stack.namespace, kind)
        (self.model,) = stack.create_ready(manifest)
        self._since = int(self.model.get()["metadata"]["resourceVersion"])
        self._url = self.model.status["url"]

    @property
    def service(self):
        return self._stack.get(kinds.SERVICE, self.model.name)

    @property
    def server(self):
        return self._stack.get(kinds.MODEL_SERVER, f"{self.model.name}-b")

    def reach(self):
        """How many pods the Service and the router reach now."""
        pods = self.model.pods().values()
        return sum(through_service(self.service, pods)), sum(through_router(self.server, pods))

    def new_pod(self, port):
        def found(pods):
            return [pod for pod in pods.values() if port_of(pod) == port]

        return found(self.model.wait_pods(found, f"a pod on {port}"))[0]

    def wait_only(self, port):
        self.model.wait_pods(lambda pods: set(map(port_of, pods.values())) == {port})

    def assert_always_answered(self):
        stored = {"Pod": {}, "Service": {}, "ModelServer": {}}
        events = [event for kind in stored for event in self._stack.history[kind].caught_up()]
        for event in sorted(events, key=lambda e: int(e["object"]["metadata"]["resourceVersion"])):
            obj, metadata = event["object"], event["object"]["metadata"]
            if metadata.get("labels", {}).get(labels.MODEL_NAME) != self.model.name:
                continue
            stored[obj["kind"]][metadata["name"]] = obj
            if event["type"] == "DELETED":
                del stored[obj["kind"]][metadata["name"]]
            if int(metadata["resourceVersion"]) >= self._since:
                pods, (service,), (server,) = (each.values() for each in stored.values())
                step = f"{event['type']} {obj['kind']} {metadata['name']}"
                assert set(through_service(service, pods)) == {True}, step
                assert set(through_router(server, pods)) == {True}, step
                assert self._url.endswith(f":{service['spec']['ports'][0]['port']}")
        for model in (self.model, self.model.serving):
            assert {v.get("status", {}).get("url") for v in model.versions()} <= {None, self._url}


@pytest.mark.parametrize(("name", "first", "reached"), [("named", {}, 3), ("unnamed", UNNAMED, 2)])
def test_a_new_port_with_a_partition_and_then_without(stack, name, first, reached):
    strategy = rolling(partition=2) | NO_TRIAL
    callers = Callers(
        stack, booster(name, worker(podTemplate=first), replicas=3, rolloutStrategy=strategy)
    )
    callers.model.set("backend/workers/0", worker(config={"port": 9000}))
    callers.new_pod(9000)
    callers.model.wait_ready()
    assert callers.reach() == (reached, 2)
    callers.model.set("backend/rolloutStrategy", NO_TRIAL)
    callers.wait_only(9000)
    wait_until(lambda: callers.reach() == (3, 3), "all the new pods to be reached")
    callers.assert_always_answered()


def test_the_old_pod_serves_on_until_the_booster_has_moved_its_callers(stack):
    strategy = rolling(maxSurge=1, maxUnavailable=0) | NO_TRIAL | {"autoRollback": False}
    callers = Callers(stack, booster("held", worker(podTemplate=UNNAMED), rolloutStrategy=strategy))
    model = callers.model
    model.set("backend/workers/0", worker("manual", config={"port": 9000}))
    new = callers.new_pod(9000)
    model.wait_reason("ModelProcessing")
    with stack.without(stack.services.booster):
        stack.play(new, "healthy")
        model.serving.wait(lambda obj: obj["status"]["availableReplicas"] == 2, "both groups")
        assert not model.deleted_pods()
    callers.wait_only(9000)
    wait_until(lambda: callers.service["spec"]["ports"][0]["targetPort"] == "engine", "the name")
    wait_until(
        lambda: labels.ROUTED_REVISION not in model.serving.get()["metadata"]["annotations"],
        "the end of the hand-over",
    )
    callers.assert_always_answered()

    first = callers.service
    stack.delete(kinds.SERVICE, "held")
    wait_until(lambda: uid(callers.service or first) != uid(first), "a new Service")
    assert callers.service["spec"]["ports"] == first["spec"]["ports"]


def test_a_rollback_takes_the_port_and_the_names_back(stack):
    callers = Callers(stack, booster("back", worker(podTemplate=UNNAMED), rolloutStrategy=NO_TRIAL))
    model = callers.model
    bad = worker("image-not-found", config={"port": 9000})
    model.patch({"spec": {"name": "other", "backend": {"name": "c", "workers": [bad]}}})
    model.wait_reason("RolledBack")
    callers.wait_only(8000)
    callers.assert_always_answered()
    assert public_names(stack, "back") == {"back", "other"}
    assert model.status["modelStatus"]["rollback"]["failure"]["reason"] == "ImagePullFailed"


def test_a_pod_that_a_rollback_makes_anew_is_reached(stack):
    strategy = rolling(maxUnavailable=1) | NO_TRIAL
    callers = Callers(stack, booster("anew", worker(podTemplate=UNNAMED), rolloutStrategy=strategy))
    first = callers.new_pod(8000)
    callers.model.set("backend/workers/0", worker("image-not-found", config={"port": 9000}))
    callers.model.wait_reason("RolledBack")
    callers.model.wait_pod(replacing=first)
    wait_until(lambda: callers.reach() == (1, 1), "the restored pod to be reached")
    assert callers.service["spec"]["ports"][0]["port"] == 8000


def test_a_failed_trial_moves_nothing(stack):
    callers = Callers(stack, booster("tried"))
    model, pods = callers.model, uids(callers.model.pods())
    config = {"port": 9000, "served-model-name": "other"}
    stack.kubelet.trials["tried-b"] = "image-not-found"
    model.set("backend/workers/0", worker("image-not-found", config=config))
    model.wait_reason("TrialFailed")
    assert (uids(model.pods()), model.status["modelStatus"]["available"]) == (pods, True)
    callers.assert_always_answered()
    model.delete()  # or its trial would be repeated while a later test counts writes


def public_names(stack, model):
    routes = stack.list(kinds.MODEL_ROUTE, f"{labels.MODEL_NAME}={model}")
    return {route["spec"]["modelName"] for route in routes.values()}


def test_a_renamed_model_answers_to_both_names_until_another_takes_the_former(stack):
    callers = Callers(stack, booster("one", replicas=2, rolloutStrategy=NO_TRIAL))
    model, serving = callers.model, uid(callers.model.serving.get())
    gateways = [{"name": "front"}]
    stack.patch(
        kinds.MODEL_ROUTE, stack.get(kinds.MODEL_ROUTE, "one"), {"spec": {"parentRefs": gateways}}
    )
    model.patch({"spec": {"name": "two", "backend": {"name": "c"}}})
    wait_until(lambda: callers.server["spec"]["model"] == "two", "the router's new name")
    model.wait_ready()
    callers.assert_always_answered()
    assert uid(model.serving.get()) == serving
    for pod in filter(is_ready, model.pods().values()):
        assert values_of(pod, "--served-model-name") == ["two", "one"]
    routes = stack.list(kinds.MODEL_ROUTE, f"{labels.MODEL_NAME}=one")
    assert routes["one"]["spec"]["modelName"] == "two"
    assert [route["spec"]["parentRefs"] for route in routes.values()] == [gateways] * 2

    heir = booster("heir")
    heir["spec"]["name"] = "one"
    stack.create(heir)
    wait_until(lambda: public_names(stack, "one") == {"two"}, "the former route to go")
    with stack.no_writes():
        stack.restart(stack.services.booster)


def test_a_rename_that_an_earlier_release_began_keeps_the_serving_that_serves(stack):
    callers = Callers(stack, booster("midway", rolloutStrategy=NO_TRIAL))
    model, former = callers.model, callers.model.serving.get()
    with stack.without(stack.services.booster):
        model.set("backend/name", "c")
        kept = {key: former["metadata"][key] for key in ("labels", "ownerReferences")}
        metadata = kept | {"name": "midway-c"}
        second = stack.create(
            kinds.MODEL_SERVING.manifest(metadata, spec=former["spec"] | {"replicas": 0})
        )
    wait_until(lambda: second.get() is None, "the second ModelServing to go")
    model.wait_ready()
    assert uid(model.serving.get()) == uid(former)
    callers.assert_always_answered()
