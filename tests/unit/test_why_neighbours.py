"""`why` and the common status, on what LeaderWorkerSet, KServe and Kthena really wrote.

An API server would give the objects new UIDs and times, so a small mock replays them instead.
"""

import json
import re
import threading
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import msgspec
import pytest

from plainserve.adapters.kserve import InferenceService
from plainserve.api.meta import timestamp, utc_now
from tests.support.asking import why
from tests.support.stack import RECORDINGS

LINES = (RECORDINGS / "neighbours" / "states.jsonl").read_text().splitlines()
TIME = re.compile(r'(?<=")\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z(?=")')
PATH = re.compile(r"/namespaces/[^/]+/(\w+)(?:/([^/]+))?$")


def recorded(name):
    return next(state for state in map(json.loads, LINES) if state["name"] == name)


def of_kind(state, kind):
    return [obj for obj in state["objects"] if obj["kind"] == kind]


def matches(obj, query):
    """Only the selectors that `why` sends: each term is `key=value`."""
    fields = {f"involvedObject.{key}": v for key, v in obj.get("involvedObject", {}).items()}
    fields["reason"] = obj.get("reason")
    return all(
        values.get(key) == value
        for selector, values in (
            ("labelSelector", obj["metadata"].get("labels", {})),
            ("fieldSelector", fields),
        )
        for key, value in parse_qsl(query.get(selector, ""), separator=",")
    )


class Replay(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        plural, name = (
            path.groups() if (path := PATH.search(url.path)) else (url.path.rpartition("/")[2], "")
        )
        self.server.reads.add((plural, name))
        query = dict(parse_qsl(url.query))
        items = [
            obj
            for obj in self.server.objects
            if f"{obj['kind'].lower()}s" == plural and matches(obj, query)
        ]
        named = next((obj for obj in items if obj["metadata"]["name"] == name), None)
        answer = {"metadata": {}, "items": items} if name is None else named
        self.send_response(200 if answer else 404)
        self.end_headers()
        self.wfile.write(json.dumps(answer or {}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with HTTPServer(("127.0.0.1", 0), Replay) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def report(server, tmp_path):
    """Runs `why` on a state's first object, as if it were recorded `later` seconds ago."""
    config = {
        "current-context": "replay",
        "clusters": [
            {"name": "replay", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}
        ],
        "contexts": [{"name": "replay", "context": {"cluster": "replay"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))

    def run(state, *, later=0):
        shift = utc_now() - datetime.fromisoformat(state["recordedAt"]) - timedelta(seconds=later)

        def shifted(match):
            return timestamp(datetime.fromisoformat(match[0]) + shift)

        server.objects, server.reads = (
            json.loads(TIME.sub(shifted, json.dumps(state["objects"]))),
            set(),
        )
        first = state["objects"][0]
        name, namespace = first["metadata"]["name"], first["metadata"]["namespace"]
        result = why(tmp_path / "config", f"{first['kind']}/{name}", "-n", namespace, "-o", "json")
        # None of these is run by us, so neither our Leases nor our Service say anything about it.
        # Services are only listed, to follow the way to it.
        assert not {("leases", None), ("services", name)} & server.reads
        (model,) = json.loads(result.stdout)["models"]
        return model | {"exitCode": result.exit_code}

    return run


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
def test_a_recorded_state_is_told_as_it_was(report, name, state, reason):
    told = report(recorded(name))
    assert (told["state"], told["failure"] and told["failure"]["reason"]) == (state, reason)


def test_a_status_that_nobody_keeps_does_not_hide_a_lost_pod(report):
    told = report(recorded("left-alone-pod-lost"))
    assert (told["exitCode"], "1 pod is missing" in told["detail"]) == (3, True)


def recreations(state):
    found = [event for event in of_kind(state, "Event") if event["reason"] == "RecreateGroup"]
    return sorted(found, key=lambda event: event["eventTime"])


def test_the_loop_names_the_pod_that_failed(report):
    failure = report(recorded("lws-worker-crash-fresh-pods"))["failure"]
    assert (failure["pod"], failure["summary"]) == (
        "workercrash-0-1",
        "group 0 has been recreated 2 times",
    )


def test_a_group_that_outlives_its_rounds_or_passes_its_probe_is_well_again(report):
    state = recorded("lws-worker-crash-looks-ready")
    assert report(state, later=120)["state"] == "Serving"
    for pod in of_kind(state, "Pod"):
        pod["spec"]["containers"][0]["readinessProbe"] = {}
    assert report(state)["state"] == "Serving"


def test_one_recreation_is_no_loop_unless_its_event_counts_more(report):
    state = recorded("lws-worker-crash-fresh-pods")
    first, last = recreations(state)
    state["objects"].remove(first)
    told = report(state)
    assert (told["state"], "recreated once, after pod workercrash-0-1" in told["detail"]) == (
        "Loading",
        True,
    )
    assert "No pod has failed" not in told["detail"]
    last |= {"series": {"count": 5, "lastObservedTime": last["eventTime"]}}
    last["eventTime"] = first["eventTime"]
    assert "5 times" in report(state)["failure"]["summary"]


def test_an_edit_or_a_new_set_of_that_name_ends_the_loop(report):
    state = recorded("lws-worker-crash-fresh-pods")
    edit = recreations(state)[-1] | {"reason": "CreatingRevision", "eventTime": state["recordedAt"]}
    assert report(state | {"objects": [*state["objects"], edit]})["state"] == "Loading"
    state["objects"][0]["metadata"]["uid"] = "another"
    assert report(state)["state"] == "Loading"


def common(state):
    stored = msgspec.json.decode(json.dumps(state["objects"][0]), type=InferenceService)
    model = stored.adapt().status.model_status
    return model.available, model.transition_status, bool(model.last_failure_info)


def test_a_missed_deadline_is_no_failure_of_an_inference_service():
    assert common(recorded("kserve-update-loading-past-deadline")) == (True, "InProgress", False)


def test_an_inference_service_is_available_while_some_of_its_pods_serve():
    assert common(recorded("kserve-one-of-two")) == (True, "BlockedByFailedLoad", True)
    assert not common(recorded("kserve-transformer-crash"))[0]
    assert not common(recorded("kserve-crash-after-serving"))[0]


def test_the_count_of_an_older_kserve_is_not_believed_but_its_pods_are(report):
    state = recorded("kserve-one-of-two")
    state["objects"][0]["status"]["deploymentMode"] = "RawDeployment"
    assert (common(state)[0], report(state)["available"]) == (False, True)
