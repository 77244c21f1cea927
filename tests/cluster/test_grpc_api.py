"""The services' gRPC methods, as a caller on loopback meets them."""

import json
import subprocess

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2

from plainserve.service.access import MAX_STREAMS_PER_CALLER
from plainserve.v1 import booster_pb2, extractor_pb2, extractor_pb2_grpc, serving_pb2
from plainserve_localcluster.processes import wait_until
from plainserve_localcluster.services import NAMES
from tests.support.manifests import booster, worker
from tests.support.models import uid
from tests.support.stack import metric

SERVICES = {
    "extractor": "FailureExtractorService",
    "serving": "ServingService",
    "booster": "BoosterService",
}


def grpcurl(stack, name, *arguments, request=None):
    data = [] if request is None else ["-d", json.dumps(request)]
    command = [
        stack.plane.programs / "grpcurl",
        "-plaintext",
        *data,
        stack.services.all[name].grpc_address,
        *arguments,
    ]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def call(stack, name, method, /, **request):
    result = grpcurl(stack, name, f"plainserve.v1.{SERVICES[name]}/{method}", request=request)
    return json.loads(result.stdout) if result.returncode == 0 else result.stderr


@pytest.fixture(scope="module")
def failing(stack):
    models = [stack.create(booster(name, worker("crashes"))) for name in "abc"]
    for model in models:
        model.wait_reason("ContainerCrashed")
        model.serving.wait_reason("ContainerCrashed")
    stack.settle()
    return models[0]


@pytest.mark.parametrize("name", NAMES)
def test_reflection_and_health(stack, name):
    own = f"plainserve.v1.{SERVICES[name]}"
    assert {own, "grpc.health.v1.Health"} <= set(grpcurl(stack, name, "list").stdout.split())
    for service in ("", own):
        assert json.loads(
            grpcurl(stack, name, "grpc.health.v1.Health/Check", request={"service": service}).stdout
        ) == {"status": "SERVING"}


def test_each_service_answers_with_the_standing_failure(stack, failing):
    message = failing.wait_reason("ContainerCrashed")["message"]
    failure = call(stack, "extractor", "ListFailures")["failures"][0]
    expected = {
        "message": message,
        "pod_uid": uid(failing.wait_pod()),
        "group": "a-b-0",
        "role_replica": "leader-0",
        "exit_code": 1,
        "node": "simulated-node",
    }
    assert expected.items() <= failure.items()
    for name, method, subject in (
        ("serving", "GetServingStatus", failing.serving),
        ("booster", "GetBoosterStatus", failing),
    ):
        status = call(stack, name, method, namespace=stack.namespace, name=subject.name)["status"]
        assert (status["uid"], status.get("ready", False)) == (uid(subject.get()), False)
        assert status["model_status"]["last_failure_info"]["message"] == message
        assert status["model_status"]["states"] == {
            "active_model_state": "MODEL_STATE_FAILED_TO_LOAD"
        }
        assert "Code: NotFound" in call(
            stack, name, method, namespace=stack.namespace, name="nothing"
        )
        assert "Code: InvalidArgument" in call(stack, name, method)
    assert (
        metric(
            stack.services.extractor,
            "plainserve_pod_failures",
            workload="a-b",
            reason="ContainerCrashed",
        )
        == 1
    )


@pytest.mark.parametrize(
    ("name", "method", "field"),
    [
        ("extractor", "ListFailures", "failures"),
        ("serving", "ListServingStatuses", "statuses"),
        ("booster", "ListBoosterStatuses", "statuses"),
    ],
)
def test_lists_are_paged_and_filtered(stack, failing, name, method, field):
    first = call(stack, name, method, page_size=2)
    second = call(stack, name, method, page_size=1, page_token=first["next_page_token"])
    assert (
        first[field] + second[field]
        == call(stack, name, method, namespace=stack.namespace)[field][:3]
    )
    assert call(stack, name, method, namespace="elsewhere") == {}
    for bad in (
        {"page_size": -1},
        {"page_token": "é"},
        {"page_token": "bm9wZQ=="},
        {"page_token": first["next_page_token"], "namespace": "other"},
    ):
        assert "Code: InvalidArgument" in call(stack, name, method, **bad)


def test_the_stream_sends_a_snapshot_a_marker_and_changes(stack, failing):
    with grpc.insecure_channel(stack.services.extractor.grpc_address) as channel:
        stream = extractor_pb2_grpc.FailureExtractorServiceStub(channel).WatchFailures(
            extractor_pb2.WatchFailuresRequest(), timeout=60
        )
        snapshot, marker = next(stream), next(stream)
        assert {"a-b", "b-b", "c-b"} <= {change.failure.workload for change in snapshot.changes}
        assert (snapshot.snapshot_complete, marker.snapshot_complete) == (False, True)
        changes = (
            change
            for chunk in stream
            for change in chunk.changes
            if change.failure.workload == "streamed-b"
        )

        model = stack.create(booster("streamed", worker("image-not-found")))
        standing = next(changes)
        stack.play(pod := model.wait_pod(), "healthy")
        cleared = next(changes)
        stack.play(pod, "out-of-memory")
        model.delete()
        last = next(
            change for change in changes if change.state == extractor_pb2.FAILURE_STATE_POD_DELETED
        )
    assert (standing.state, cleared.state) == (
        extractor_pb2.FAILURE_STATE_STANDING,
        extractor_pb2.FAILURE_STATE_CLEARED,
    )
    assert int(cleared.failure.resource_version) > int(standing.failure.resource_version)
    assert last.failure.reason == "OOMKilled"


def test_readers_on_loopback_cannot_lock_a_local_serving_out(stack):
    stack.services.serving.stop()
    wait_until(
        lambda: metric(stack.services.extractor, "plainserve_stream_connected") == 0,
        "serving's stream to end",
    )
    with grpc.insecure_channel(stack.services.extractor.grpc_address) as channel:
        watch = extractor_pb2_grpc.FailureExtractorServiceStub(channel).WatchFailures
        streams = []
        for _ in range(MAX_STREAMS_PER_CALLER):
            streams.append(watch(extractor_pb2.WatchFailuresRequest()))
            next(streams[-1])
        stack.services.serving.start()
        stack.wait_streams()
        stack.create(booster("watched", worker("crashes"))).wait_reason("ContainerCrashed")

        with pytest.raises(grpc.RpcError) as refused:
            next(watch(extractor_pb2.WatchFailuresRequest()))
        assert refused.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert all(stream.is_active() for stream in streams)


def methods(*modules):
    services = (s for module in modules for s in module.DESCRIPTOR.services_by_name.values())
    return [f"/{s.full_name}/{method.name}" for s in services for method in s.methods]


def error_of(address, method, *messages):
    # On the wire, every kind of call is a stream of messages in each direction.
    with grpc.insecure_channel(address) as channel, pytest.raises(grpc.RpcError) as failed:
        list(channel.stream_stream(method)(iter(messages), timeout=30))
    return failed.value.code(), failed.value.details()


UNDECODABLE = (
    grpc.StatusCode.INVALID_ARGUMENT,
    "the request is not a valid protobuf message of the type that this method takes",
)


@pytest.mark.parametrize(
    ("name", "protos"),
    [("extractor", extractor_pb2), ("serving", serving_pb2), ("booster", booster_pb2)],
    ids=NAMES,
)
@pytest.mark.parametrize("data", [b"\xff\xff\xff", b"\x0a\x05ab", b"{}"])
def test_undecodable_bytes_are_an_invalid_argument_to_every_method(stack, name, protos, data):
    stack.wait_streams()
    service = stack.services.all[name]
    everything = methods(protos, health_pb2, reflection_pb2)
    errors = {method: error_of(service.grpc_address, method, data) for method in everything}
    assert errors == dict.fromkeys(everything, UNDECODABLE)
    assert "Traceback" not in service.log.read_text()


def test_text_that_is_not_utf_8_is_an_invalid_argument(stack):
    for method in methods(serving_pb2):
        error = error_of(stack.services.serving.grpc_address, method, b"\x0a\x02\xff\xfe")
        assert error == UNDECODABLE


def test_health_can_be_watched_but_not_listed(stack):
    address = stack.services.extractor.grpc_address
    with grpc.insecure_channel(address) as channel:
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
    assert error_of(address, "/grpc.health.v1.Health/List", b"") == (
        grpc.StatusCode.UNIMPLEMENTED,
        "use Check or Watch",
    )


def test_undecodable_bytes_later_in_a_stream_end_it_and_free_its_place(stack):
    stack.wait_streams()
    address, method = stack.services.booster.grpc_address, "BoosterService/ReportSummaries"
    for _ in range(MAX_STREAMS_PER_CALLER + 1):
        assert error_of(address, f"/plainserve.v1.{method}", b"", b"\xff") == UNDECODABLE
