"""What a model's stored templates need outlives a restore, an upgrade and `kubectl replace`."""

import json
import signal

import pytest

from plainserve.api import kinds, labels
from plainserve_localcluster.processes import wait_until
from tests.support import released
from tests.support.asking import plainserve
from tests.support.manifests import booster, serving, worker
from tests.support.models import uid, uids
from tests.support.stack import kubectl
from tests.support.webhook import Webhook, allow, deny

REVISION = kinds.CONTROLLER_REVISION
OLD, NEW = "localhost/plainserve:1", "localhost/plainserve:2"


def revisions_of(model):
    key = labels.MODEL_NAME if model.kind is kinds.MODEL_BOOSTER else labels.SERVING_NAME
    return model.models.list(REVISION, f"{key}={model.name}")


@pytest.mark.parametrize("trouble", ["refused", "killed"])
@pytest.mark.parametrize("build", [booster, serving])
def test_a_restored_revision_has_a_copy_at_all_times(stack, build, trouble):
    (model,) = stack.create_ready(build(f"{build.__name__}-{trouble}"))
    service, pods = stack.services.all[build.__name__], uids(model.pods())
    ((name, saved),) = revisions_of(model).items()
    with stack.without(service):
        stack.delete(REVISION, name)
        del saved["metadata"]["ownerReferences"], saved["metadata"]["resourceVersion"]
        # With white space in its data, which the API server stores and never shows.
        path = REVISION.path(stack.namespace)
        restore = kubectl(stack.plane, "create", "--raw", path, "-f", "-", stdin=json.dumps(saved))
        assert restore.returncode == 0, restore.stderr
        hook = Webhook(stack.plane, stack.namespace, kind=REVISION).__enter__()
        stop = deny if trouble == "refused" else lambda obj: hook.hang(obj) and deny(obj)
        hook.answer = lambda obj: (stop if obj["metadata"]["name"] == name else allow)(obj)

    def tries():
        return sum(obj["metadata"]["name"] == name for obj in hook.calls)

    try:
        wait_until(lambda: tries() >= (3 if trouble == "refused" else 1), "it to be stored anew")
        if trouble == "killed":
            stack.restart(service, signal.SIGKILL)
            wait_until(lambda: tries() >= 2, "the next run to try")
        assert [copy["data"] for copy in revisions_of(model).values()] == [saved["data"]]
    finally:
        hook.__exit__()
    wait_until(lambda: list(revisions_of(model)) == [name], "the original alone")
    model.wait_ready()
    (again,) = revisions_of(model).values()
    assert again["metadata"]["ownerReferences"][0]["uid"] == uid(model.get())
    assert (again["data"], uids(model.pods())) == (saved["data"], pods)
    kept, had = (each["metadata"].get("annotations", {}).keys() for each in (again, saved))
    assert kept >= had


@pytest.mark.parametrize("build", [booster, serving])
def test_removing_restarted_at_restarts_nothing(stack, build):
    manifest = build(f"replaced-{build.__name__}")
    (model,) = stack.create_ready(manifest)
    field = "backend/restartedAt" if build is booster else "restartedAt"

    def restart(value):
        before = uid(model.only_pod())
        model.set(field, value)
        model.wait_pods(lambda pods: pods and before not in uids(pods).values())
        model.wait_ready()
        return uids(model.pods())

    def replace():
        result = kubectl(
            stack.plane, "-n", stack.namespace, "replace", "-f", "-", stdin=json.dumps(manifest)
        )
        assert result.returncode == 0, result.stderr

    def assert_kept(pods):
        assert "restartedAt" not in json.dumps(model.wait_ready()["spec"])
        stack.settle()
        assert uids(model.pods()) == pods

    pods = restart("2030-01-01T00:00:00Z")
    replace()
    assert_kept(pods)
    with stack.no_writes():
        stack.restart(stack.services.all[build.__name__])
    assert_kept(pods)

    pods = restart("2030-01-02T00:00:00Z")
    with stack.without(stack.services.all[build.__name__]):
        replace()
    assert_kept(pods)


def helpers(pod):
    steps = pod["spec"]["initContainers"]
    return {s["command"][0]: s["image"] for s in steps if s["command"][0].startswith("plainserve-")}


def test_a_new_pod_of_a_stored_template_gets_the_present_helper(own_stack, tmp_path):
    stack = own_stack
    old = released.check_out(tmp_path / "old", release=released.LATEST_RELEASE)
    released.run_released(stack, old, f"--helper-image={OLD}")
    pinned = {"initContainers": [{"name": "plainserve-wait-for-peers", "image": OLD}]}
    plain, chosen, stalled = stack.create_ready(
        booster("plain", worker(pods=2)),
        booster("chosen", worker(pods=2, podTemplate={"spec": pinned})),
        booster("stalled", replicas=2, rolloutStrategy={"autoRollback": False}),
    )
    models = plain, chosen, stalled
    before = [(uids(model.pods()), model.serving.get()["spec"]["template"]) for model in models]

    released.run_present(stack, f"--helper-image={NEW}")
    stack.settle()
    assert [(uids(m.pods()), m.serving.get()["spec"]["template"]) for m in models] == before
    for model, waiter in ((plain, NEW), (chosen, OLD)):
        model.set("backend/replicas", 2)
        pods = model.wait_pods(4)
        expected = {"plainserve-download": NEW, "plainserve-wait-for-peers": waiter}
        assert helpers(pods["1-leader-0-0"]) == helpers(pods["1-leader-0-1"]) == expected
        assert len({pod["metadata"]["labels"][labels.REVISION] for pod in pods.values()}) == 1
        assert model.deleted_pods() == set()

    # The group that an update has not reached returns on the former revision.
    stalled.set("backend/workers/0", worker("image-not-found"))
    stalled.wait_reason("ImagePullFailed")
    stack.delete_pod(lost := stalled.wait_pod())
    again = stalled.wait_pod(replacing=lost)
    assert again["spec"]["containers"][0]["image"] == lost["spec"]["containers"][0]["image"]
    assert helpers(again) == {"plainserve-download": NEW}

    stalled.set("backend/workers/0", worker(config={"seed": 1}))
    stalled.wait_ready()
    # The former templates are kept, so an undo brings them back, again with the present helper.
    assert plainserve(stack, "undo", "stalled").exit_code == 0
    stalled.wait_ready()
    assert stalled.serving.get()["spec"]["template"] == before[2][1]
    for pod in stalled.wait_pods(2).values():
        assert helpers(pod) == {"plainserve-download": NEW}
    with stack.no_writes():
        stack.restart(stack.services.booster)
