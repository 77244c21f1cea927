"""Every serving mode gives the same status in the same situation.

The foreign objects are stored under small CRDs and under the real ones. No KServe or ModelMesh
controller runs.
"""

import hashlib

import grpc
import pytest

from plainserve import crds
from plainserve.adapters.kserve import INFERENCE_SERVICE
from plainserve.adapters.modelmesh import PREDICTOR
from plainserve.service import proto_conversion
from plainserve_localcluster.control_plane import CRD, ControlPlane
from plainserve_localcluster.processes import LocalClusterError, wait_until
from tests.support import asking, foreign
from tests.support.crashes import Account
from tests.support.manifests import booster, disaggregated, image, serving, worker
from tests.support.models import new_namespace
from tests.support.other_crds import SOURCES, other_crds, uninstall
from tests.support.stack import ForkedService, running_stack

# available, transition, active state, target state, copies, failed copies, has a failure
EXPECTED = {
    "loading": (False, "InProgress", "Loading", "", 1, 0, False),
    "serving": (True, "UpToDate", "Loaded", "", 1, 0, False),
    "failed": (False, "BlockedByFailedLoad", "FailedToLoad", "", 1, 1, True),
    "bad-update": (True, "BlockedByFailedLoad", "Loaded", "FailedToLoad", 2, 1, True),
    "idle": (False, "UpToDate", "Standby", "", 0, 0, False),
}
WHY = {
    "loading": "Loading",
    "serving": "Serving",
    "failed": "Failed",
    "bad-update": "UpdateFailed",
    "idle": "Standby",
}
RECORDINGS = {"loading": "still-loading", "failed": "crashes"}
OURS = {
    "single-pod": lambda name, tag, groups: booster(name, worker(tag), replicas=groups),
    "multi-node": lambda name, tag, groups: booster(name, worker(tag, pods=2), replicas=groups),
    "prefill-decode": lambda name, tag, groups: disaggregated(
        name, worker(tag), worker(tag), replicas=groups
    ),
    "from-zero": lambda name, tag, groups: booster(name, worker(tag), replicas=0),
}
FOREIGN = {
    "serverless": foreign.serverless,
    "raw": foreign.raw,
    "on-modelmesh": foreign.on_modelmesh,
    "predictor": foreign.predictor,
}


@pytest.fixture(scope="module", params=SOURCES)
def source(request):
    return request.param


@pytest.fixture(scope="module")
def plane(programs, tmp_path_factory):
    with ControlPlane(programs, tmp_path_factory.mktemp("plane"), crds.definitions()) as running:
        yield running


@pytest.fixture(scope="module")
def stack(plane, tmp_path_factory, source):
    """The foreign CRDs arrive after the services have started."""
    theirs = other_crds(source, INFERENCE_SERVICE, PREDICTOR)
    uninstall(plane, theirs)
    with running_stack(plane, tmp_path_factory.mktemp("services")) as running:
        assert not asking.list_statuses(running.services.serving, kind="Predictor").statuses
        plane.install(theirs)
        yield running


def common(message):
    model = proto_conversion.status_from_proto(message).model_status
    return model and (
        model.available,
        model.transition_status,
        model.states.active_model_state,
        model.states.target_model_state,
        model.copies.total_copies,
        model.copies.failed_copies,
        model.last_failure_info is not None,
    )


def listed(service, name, **request):
    return [s for s in asking.list_statuses(service, **request).statuses if s.name == name]


def store(stack, name, kind, status):
    """Returns its gRPC status."""
    foreign.store(stack.cluster, stack.namespace, name, kind, status)
    # A reply that has the new generation has the status too.
    edit = {"spec": {"path": "m"} if kind is PREDICTOR else {"predictor": {"minReplicas": 1}}}
    generation = stack.cluster.patch(kind, stack.namespace, name, edit)["metadata"]["generation"]

    def current():
        found = listed(stack.services.serving, name, kind=kind.name)
        return next((status for status in found if status.generation == generation), None)

    return wait_until(current, "its status")


def bring_about(stack, mode, name, situation):
    """Returns the names under which the status is served."""
    if mode in FOREIGN:
        store(stack, name, *FOREIGN[mode](situation))
        return [name]
    groups = {"bad-update": 2, "idle": 0}.get(situation, 1)
    model = stack.create(OURS[mode](name, RECORDINGS.get(situation, "healthy"), groups))
    if mode == "from-zero":
        model.wait_ready()
        model.set("backend/replicas", groups)
    if situation == "bad-update":
        model.wait_ready()
        model.set("backend/workers/0/image", image("crashes"))
    return [name, f"{name}-b"]


@pytest.mark.parametrize("mode", [*OURS, *FOREIGN])
@pytest.mark.parametrize("situation", EXPECTED)
def test_every_mode_gives_the_same_status(stack, mode, situation):
    name = f"{mode}-{situation}"
    names = bring_about(stack, mode, name, situation)

    def statuses():
        services = stack.services
        every = [
            *asking.booster_statuses(services.booster),
            *asking.list_statuses(services.serving).statuses,
        ]
        return {status.name: common(status) for status in every if status.name in names}

    expected = dict.fromkeys(names, EXPECTED[situation])
    try:
        wait_until(lambda: statuses() == expected, "the common status", 30)
    except LocalClusterError:
        assert statuses() == expected
    if mode in OURS or "mesh" in mode or mode == "predictor":  # KServe's pods do not exist here
        told = asking.explained(stack.plane.kubeconfig, stack.namespace, name)
        assert told["state"] == WHY[situation]


def test_urls_traffic_and_readiness_are_carried_over(stack):
    knative = store(stack, "knative", *foreign.serverless("bad-update"))
    predictor = knative.components["predictor"]
    assert (knative.kind, knative.ready, knative.url) == ("InferenceService", False, foreign.URL)
    assert (predictor.latest_created_revision, predictor.reason) == ("r-2", "RevisionFailed")
    assert [(t.revision_name, t.percent) for t in predictor.traffic] == [("r-1", 100)]
    assert knative.annotations == {"deploymentMode": "Knative"}
    assert knative.model_status.last_failure_info.message == foreign.BAD_PATH
    for mode in (foreign.on_modelmesh, foreign.predictor):
        mesh = store(stack, "mesh", *mode("serving"))
        assert (mesh.ready, mesh.url, mesh.grpc_url) == (True, foreign.REST, foreign.GRPC)


def test_kinds_that_share_a_name_are_told_apart(stack):
    service, where = stack.services.serving, {"namespace": stack.namespace, "name": "twin"}
    store(stack, "twin", *foreign.predictor("serving"))
    assert asking.get_status(service, **where).kind == "Predictor"
    store(stack, "twin", *foreign.raw("serving"))
    stack.create(serving("twin")).wait_ready()
    assert asking.get_status(service, **where).kind == "ModelServing"
    assert asking.get_status(service, **where, kind="InferenceService").kind == "InferenceService"

    paged, token = [], ""
    while not paged or token:
        page = asking.list_statuses(service, page_size=2, page_token=token)
        paged, token = paged + [(s.name, s.kind) for s in page.statuses], page.next_page_token
    assert paged == [(s.name, s.kind) for s in asking.list_statuses(service).statuses]
    assert sum(name == "twin" for name, _ in paged) == 3

    for request, code in [
        (where | {"kind": "Pod"}, grpc.StatusCode.INVALID_ARGUMENT),
        (where | {"name": "nobody", "kind": "Predictor"}, grpc.StatusCode.NOT_FOUND),
    ]:
        with pytest.raises(grpc.RpcError) as refusal:
            asking.get_status(service, **request)
        assert refusal.value.code() == code


def test_an_odd_object_is_cleaned_and_breaks_no_list(stack):
    secret = "hf" + "_" + hashlib.sha256(b"foreign").hexdigest()[:34]
    text = "frame\n" * 600 + f"\x1b]0;title\x07ValueError: bad token {secret}"
    kind, status = foreign.serverless("failed")
    status["conditions"][0] |= {"lastTransitionTime": "yesterday", "message": text * 100}
    status["url"] = f"https://me:{secret}@example.com/v1?key={secret}"
    status["annotations"] = {"note": text, "api-key": "plain"}
    status["components"]["predictor"]["traffic"] = [{"percent": 2**40}] * 1000
    status["modelStatus"] = status["modelStatus"] | {
        "copies": {"failedCopies": -1, "totalCopies": 2**40},
        "lastFailureInfo": {"message": text, "time": "0001-01-01T00:00:00+10:00"},
    }
    odd = store(stack, "odd", kind, status)
    assert odd.model_status.last_failure_info.message.endswith("ValueError: bad token [redacted]")
    assert (odd.url, odd.annotations["api-key"]) == ("https://example.com/v1", "[redacted]")
    assert secret not in str(odd)
    assert odd.ByteSize() < 4096
    assert common(store(stack, "bare", kind, {}))[:3] == (False, "InProgress", "Pending")


def test_serving_starts_without_the_right_to_list_them_and_picks_it_up_later(stack, tmp_path):
    namespace = new_namespace(stack.cluster)
    foreign.store(stack.cluster, namespace, "hidden", *foreign.raw("serving"))
    account = Account(stack.plane).grant(
        *("modelservings", "pods", "services", "controllerrevisions"),
        *("customresourcedefinitions", "deployments"),
    )
    ours = stack.services
    flags = [
        f"--namespace={namespace}",
        f"--extractor-address={ours.extractor.grpc_address}",
        f"--booster-address={ours.booster.grpc_address}",
    ]
    service = ForkedService("serving", account.kubeconfig, tmp_path, flags)
    service.start()
    try:
        service.wait_ready()
        assert not asking.list_statuses(service).statuses
        with pytest.raises(grpc.RpcError) as refusal:
            asking.list_statuses(service, kind=INFERENCE_SERVICE.name)
        assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
        account.grant("inferenceservices")
        wait_until(lambda: listed(service, "hidden"), "the InferenceService")
    finally:
        service.stop()


def test_a_kind_goes_with_its_crd(stack, source):
    service = stack.services.serving
    store(stack, "leaving", *foreign.predictor("serving"))
    stack.cluster.request("DELETE", CRD.path("", PREDICTOR.crd_name))
    wait_until(lambda: not listed(service, "leaving"), "the Predictor to go")
    wait_until(lambda: not stack.cluster.get(CRD, "", PREDICTOR.crd_name), "the CRD to go")
    stack.plane.install(other_crds(source, PREDICTOR))
    assert store(stack, "back", *foreign.predictor("serving")).ready
