"""`why` and the common status, on what LeaderWorkerSet, KServe and Kthena really wrote."""

import json
from datetime import datetime, timedelta

import msgspec
import pytest

from plainserve.adapters.kserve import InferenceService
from plainserve.api.pod import Pod
from plainserve_cli.commands.why.adapters import ADAPTERS
from plainserve_cli.commands.why.model_report import report_on
from plainserve_cli.commands.why.refusals import WorkloadEvent
from plainserve_cli.commands.why.selected_failure import select_failure
from tests.support.stack import RECORDINGS

LINES = (RECORDINGS / "neighbours" / "states.jsonl").read_text().splitlines()


def recorded(name):
    return next(state for state in map(json.loads, LINES) if state["name"] == name)


def of_kind(state, kind):
    return [obj for obj in state["objects"] if obj["kind"] == kind]


def decoded(obj, record):
    return msgspec.json.decode(json.dumps(obj), type=record)


def report(state, *, later=0):
    now = datetime.fromisoformat(state["recordedAt"]) + timedelta(seconds=later)
    view, *children = (
        ADAPTERS[obj["kind"]](decoded(obj, ADAPTERS[obj["kind"]].kind.record))
        for obj in state["objects"]
        if obj["kind"] not in ("Pod", "Event")
    )
    view.child = next(iter(children), None)
    view.pods = [decoded(pod, Pod) for pod in of_kind(state, "Pod")]
    view.events = [decoded(event, WorkloadEvent) for event in of_kind(state, "Event")]
    assert not view.controllers()
    assert not view.service_name()
    return report_on(view, select_failure(view, now), "")


@pytest.mark.parametrize(
    ("name", "state", "reason"),
    [
        ("lws-healthy", "Serving", None),
        ("lws-leader-ready-loading", "Loading", None),
        ("lws-leader-crash-fresh-pods", "Failed", "GroupRecreated"),
        ("lws-worker-crash-fresh-pods", "Failed", "GroupRecreated"),
        ("lws-worker-crash-looks-ready", "Degraded", "GroupRecreated"),
        ("kserve-healthy", "Serving", None),
        ("kserve-update-loading-past-deadline", "Updating", None),
        ("kserve-update-bad-image-past-deadline", "UpdateFailed", "ImagePullFailed"),
        ("kserve-one-of-two", "Degraded", "FailedCreate"),
        ("kserve-transformer-crash", "Failed", "ContainerCrashed"),
        ("kserve-crash-after-serving", "Failed", "ContainerCrashed"),
        ("kthena-canary", "Serving", None),
        ("kthena-kb-healthy", "Serving", None),
        ("kthena-kpd-healthy", "Serving", None),
    ],
)
def test_a_recorded_state_is_told_as_it_was(name, state, reason):
    told = report(recorded(name))
    assert (told.state, told.failure and told.failure.reason) == (state, reason)


def test_a_status_that_nobody_keeps_does_not_hide_a_lost_pod():
    told = report(recorded("left-alone-pod-lost"))
    assert (told.state.exit_code, "1 pod is missing" in told.detail) == (3, True)


def recreations(state):
    found = [event for event in of_kind(state, "Event") if event["reason"] == "RecreateGroup"]
    return sorted(found, key=lambda event: event["eventTime"])


def test_the_loop_names_the_pod_that_failed():
    failure = report(recorded("lws-worker-crash-fresh-pods")).failure
    assert (failure.pod, failure.summary) == (
        "workercrash-0-1",
        "group 0 has been recreated 2 times",
    )


def test_a_group_that_outlives_its_rounds_or_passes_its_probe_is_well_again():
    state = recorded("lws-worker-crash-looks-ready")
    assert report(state, later=120).state == "Serving"
    for pod in of_kind(state, "Pod"):
        pod["spec"]["containers"][0]["readinessProbe"] = {}
    assert report(state).state == "Serving"


def test_one_recreation_is_no_loop_unless_its_event_counts_more():
    state = recorded("lws-worker-crash-fresh-pods")
    first, last = recreations(state)
    state["objects"].remove(first)
    told = report(state)
    assert (told.state, "recreated once, after pod workercrash-0-1" in told.detail) == (
        "Loading",
        True,
    )
    assert "No pod has failed" not in told.detail
    last |= {"series": {"count": 5, "lastObservedTime": last["eventTime"]}}
    last["eventTime"] = first["eventTime"]
    assert "5 times" in report(state).failure.summary


def test_an_edit_or_a_new_set_of_that_name_ends_the_loop():
    state = recorded("lws-worker-crash-fresh-pods")
    edit = recreations(state)[-1] | {"reason": "CreatingRevision", "eventTime": state["recordedAt"]}
    assert report(state | {"objects": [*state["objects"], edit]}).state == "Loading"
    state["objects"][0]["metadata"]["uid"] = "another"
    assert report(state).state == "Loading"


def common(state):
    model = decoded(state["objects"][0], InferenceService).adapt().status.model_status
    return model.available, model.transition_status, bool(model.last_failure_info)


def test_a_missed_deadline_is_no_failure_of_an_inference_service():
    assert common(recorded("kserve-update-loading-past-deadline")) == (True, "InProgress", False)


def test_an_inference_service_is_available_while_some_of_its_pods_serve():
    assert common(recorded("kserve-one-of-two")) == (True, "BlockedByFailedLoad", True)
    assert not common(recorded("kserve-transformer-crash"))[0]
    assert not common(recorded("kserve-crash-after-serving"))[0]


def test_the_count_of_an_older_kserve_is_not_believed_but_its_pods_are():
    state = recorded("kserve-one-of-two")
    state["objects"][0]["status"]["deploymentMode"] = "RawDeployment"
    assert (common(state)[0], report(state).available) == (False, True)
