"""From each release, with its own CRDs and beside Volcano's, one service at a time."""

import pytest

from plainserve.api import kinds, labels
from plainserve_localcluster.control_plane import ControlPlane
from tests.support import released
from tests.support.manifests import booster, disaggregated, role, serving, worker
from tests.support.models import uids
from tests.support.other_crds import other_crds
from tests.support.released import LATEST_RELEASE, OLDEST_RELEASE
from tests.support.spec_cases import ONE_GPU, transfer
from tests.support.stack import kubectl, running_stack
from tests.support.status_rules import main_condition
from tests.support.upstream import REPO

NIXL = transfer("NixlConnector", "kv_both") | {"resources": ONE_GPU}
ON_GPU = {"resources": ONE_GPU}
TOKEN = [{"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}]
FIRST_FLEET = [
    booster("plain", replicas=2),
    booster("cached", worker(config={"revision": "v2"}), cacheURI="hostpath://c", env=TOKEN),
    booster("claimed", modelURI="pvc://c/m", cacheURI="pvc://c"),
    booster("bucket", modelURI="s3://bucket/model", cacheURI="pvc://c"),
    booster("spanning", worker(pods=2, **ON_GPU), replicas=2),
    disaggregated("split", NIXL | {"replicas": 2}, NIXL),
    serving("direct", role(workers=1, replicas=2), schedulerName="volcano"),
]
UNSCHEDULED = serving("unscheduled", replicas=2)
del UNSCHEDULED["spec"]["schedulerName"]
LATEST_FLEET = [
    *FIRST_FLEET,
    booster("sglang", worker(pods=2, **ON_GPU), type="SGLang", cacheURI="pvc://c"),
    booster("llama", type="LlamaCpp", modelURI="hf://org/model-GGUF", cacheURI="hostpath://c"),
    booster("keyed", worker(config={"api-key": "$(HF_TOKEN)"}), env=TOKEN),
    UNSCHEDULED,
]
# Each step switches one service to the other version. The second path has every mix, and also
# hands each service's work back to the old code, as when an old standby wins the Lease.
ONE_WAY = ["booster", "serving", "extractor"]
EVERY_MIX = ["serving", "booster", "serving", "extractor", "booster", "serving", "booster"]
OLD_HELPER, NEW_HELPER = (f"--helper-image=localhost/plainserve:{tag}" for tag in (1, 2))


def running(model):
    """What a replaced pod, or a change to the templates, would alter."""
    spec = model.serving.get()["spec"]
    return uids(model.pods()), spec["template"]["roles"], spec.get("schedulerName")


def schedulers(model):
    return {pod["spec"]["schedulerName"] for pod in model.pods().values()}


def lost_pod_groups(stack):
    """Volcano schedules no pod whose group is missing."""
    pods = stack.list(kinds.POD).values()
    named = {pod["metadata"].get("annotations", {}).get(labels.POD_GROUP) for pod in pods}
    return named - {None, *stack.list(kinds.POD_GROUP)}


@pytest.mark.parametrize(
    ("release", "manifests", "old_flags", "steps"),
    [
        (OLDEST_RELEASE, FIRST_FLEET, [], ONE_WAY),
        (LATEST_RELEASE, LATEST_FLEET, [OLD_HELPER], EVERY_MIX),
    ],
    ids=["first", "latest"],
)
def test_no_pod_is_replaced_and_no_model_stops_serving(
    programs, tmp_path, release, manifests, old_flags, steps
):
    checkout = released.check_out(tmp_path / "released", release=release)
    crds = released.crds(release) + other_crds("small", kinds.POD_GROUP)
    with ControlPlane(programs, tmp_path, crds) as plane, running_stack(plane, tmp_path) as stack:
        released.run_released(stack, checkout, *old_flags)
        fleet = stack.create_ready(*manifests)
        stack.settle()
        before = {model.name: running(model) for model in fleet}
        placed = {model.name: schedulers(model) for model in fleet}
        seen = {model.name: len(model.versions()) for model in fleet}
        assert "volcano" in placed["direct"]

        applied = kubectl(plane, "apply", "-k", REPO / "deploy/crds")
        assert applied.returncode == 0, applied.stderr
        upgraded = set()
        for name in steps:
            upgraded ^= {name}
            stack.services.all[name].stop()
            version = (None, NEW_HELPER) if name in upgraded else (checkout, *old_flags)
            released.start(stack, name, *version)
            stack.services.all[name].wait_ready()
            stack.settle()
            assert {model.name: running(model) for model in fleet} == before, upgraded
            assert not lost_pod_groups(stack), upgraded
        assert upgraded == set(stack.services.all)
        for model in fleet:
            shown = [main_condition(version) for version in model.versions()[seen[model.name] :]]
            assert [each for each in shown if each["status"] != "True"] == [], model.name

        # Scaling is no edit of the pods, so it must not bring this release's templates either.
        for model in fleet:
            groups = model.serving.get()["spec"]["replicas"]
            model.patch({"spec": {"replicas": 2 * groups}}, "scale")
        for model in fleet:
            pods, roles, _ = before[model.name]
            assert pods.items() < uids(model.wait_pods(2 * len(pods))).items()
            model.wait_ready()
            assert (running(model)[1], schedulers(model)) == (roles, placed[model.name])
            assert not model.deleted_pods()
