"""Who may call what, and TLS. Loopback is not trusted here, so every caller counts as remote."""

import socket
import ssl
import subprocess
from functools import partial

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from plainserve.service.access import MAX_STREAMS_PER_CALLER
from plainserve.service.servers import MAX_MESSAGE_BYTES
from plainserve.v1 import booster_pb2, extractor_pb2, serving_pb2
from plainserve.v1.booster_pb2_grpc import BoosterServiceStub
from plainserve.v1.extractor_pb2_grpc import FailureExtractorServiceStub
from plainserve.v1.serving_pb2_grpc import ServingServiceStub
from plainserve_localcluster import binaries
from plainserve_localcluster.processes import wait_until
from tests.support.manifests import booster, worker
from tests.support.models import SERVICE_ACCOUNT, is_ready, new_namespace, uid
from tests.support.stack import metric, running_stack

Code = grpc.StatusCode
RBAC = "/apis/rbac.authorization.k8s.io/v1"


def account(cluster, name, grants=(), *, within="", audience="plainserve"):
    """A token for a new ServiceAccount that has these (verb, resource) pairs."""
    home = new_namespace(cluster)
    cluster.create(SERVICE_ACCOUNT, home, {"metadata": {"name": name}})
    rules = [
        {"apiGroups": ["plainserve.io"], "verbs": [verb], "resources": [resource]}
        for verb, resource in grants
    ]
    cluster.request("POST", f"{RBAC}/clusterroles", {"metadata": {"name": home}, "rules": rules})
    binding = {
        "metadata": {"name": home},
        "roleRef": {"kind": "ClusterRole", "name": home},
        "subjects": [{"kind": "ServiceAccount", "namespace": home, "name": name}],
    }
    cluster.request(
        "POST",
        f"{RBAC}/namespaces/{within}/rolebindings" if within else f"{RBAC}/clusterrolebindings",
        binding,
    )
    request = {"spec": {"audiences": [audience] if audience else []}}
    return cluster.request("POST", SERVICE_ACCOUNT.path(home, name, "token"), request)["status"][
        "token"
    ]


def issue_certificate(programs, directory):
    files = directory / "tls.crt", directory / "tls.key"
    command = "req -x509 -newkey rsa:2048 -nodes -subj /CN=x -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [programs / "openssl", *command.split(), "-out", files[0], "-keyout", files[1]],
        check=True,
        capture_output=True,
    )
    return files


@pytest.fixture(scope="module")
def openssl():
    return binaries.install(["openssl=3"])


@pytest.fixture(scope="module")
def stack(plane, openssl, tmp_path_factory):
    directory = tmp_path_factory.mktemp("access")
    certificate, key = issue_certificate(openssl, directory)
    token = directory / "token"
    token.write_text(
        account(plane.cluster, "serving", [("watch", "failures"), ("create", "summaries")]) + "\r\n"
    )
    server = ["--trust-loopback=false", f"--tls-cert-file={certificate}", f"--tls-key-file={key}"]
    client = [f"--token-file={token}", f"--tls-ca-file={certificate}"]
    with running_stack(
        plane, directory, extractor=server, booster=server, serving=server + client
    ) as running:
        running.certificate = certificate
        yield running


def channel(stack, name):
    return grpc.secure_channel(
        stack.services.all[name].grpc_address,
        grpc.ssl_channel_credentials(stack.certificate.read_bytes()),
    )


def bearer(token):
    return [("authorization", f"Bearer {token}")] if token else []


def codes(stack, token, namespace=""):
    """The outcome of each method, in the order of the protos."""
    options, named = {"metadata": bearer(token), "timeout": 30}, {"namespace": namespace}
    with (
        channel(stack, "extractor") as first,
        channel(stack, "serving") as second,
        channel(stack, "booster") as third,
    ):
        extractor, serving, boosters = (
            FailureExtractorServiceStub(first),
            ServingServiceStub(second),
            BoosterServiceStub(third),
        )
        calls = [
            lambda: next(
                extractor.WatchFailures(extractor_pb2.WatchFailuresRequest(**named), **options)
            ),
            lambda: extractor.ListFailures(extractor_pb2.ListFailuresRequest(**named), **options),
            lambda: serving.GetServingStatus(
                serving_pb2.GetServingStatusRequest(name="x", **named), **options
            ),
            lambda: serving.ListServingStatuses(
                serving_pb2.ListServingStatusesRequest(**named), **options
            ),
            lambda: boosters.ReportSummaries(iter(()), **options),
            lambda: boosters.GetBoosterStatus(
                booster_pb2.GetBoosterStatusRequest(name="x", **named), **options
            ),
            lambda: boosters.ListBoosterStatuses(
                booster_pb2.ListBoosterStatusesRequest(**named), **options
            ),
        ]
        return [outcome(call) for call in calls]


def outcome(call):
    try:
        call()
    except grpc.RpcError as error:
        return error.code()
    return Code.OK


READ = [
    ("watch", "failures"),
    ("list", "failures"),
    *((verb, f"{kind}statuses") for verb in ("get", "list") for kind in ("serving", "booster")),
]


def test_the_services_reach_each_other_with_a_token_over_tls(stack):
    assert stack.create(booster("secured", worker("crashes"))).wait_reason("ContainerCrashed")


def test_models_run_and_recover_while_only_one_side_has_tls(stack):
    """As in the middle of the upgrade that turns it on."""
    (model,) = stack.create_ready(booster("overlap", replicas=2))
    before, failing = model.pods(), stack.create(booster("failing", worker("crashes")))
    failing.wait_reason("ContainerCrashed")
    for service, flags in (
        (stack.services.serving, ["--tls-ca-file="]),
        (stack.services.extractor, ["--tls-cert-file=", "--tls-key-file="]),
    ):
        command, service.command = service.command, [*service.command, *flags]
        stack.restart(service)
        lost = model.wait_pod()
        stack.delete_pod(lost)
        assert is_ready(model.wait_pods(partial(has_ready_successor, lost))["1-leader-0-0"])
        model.wait_ready()
        assert metric(stack.services.serving, "plainserve_stream_connected") < 2
        failing.wait_reason("ContainerCrashed")
        service.command = command
        stack.restart(service)
        stack.wait_streams()
    assert uid(model.pods()["1-leader-0-0"]) == uid(before["1-leader-0-0"])


def has_ready_successor(lost, pods):
    pod = pods.get("0-leader-0-0")
    return pod and uid(pod) != uid(lost) and is_ready(pod)


def test_no_token_a_made_up_one_and_a_wrong_audience_are_refused(stack):
    for token in (
        None,
        "made-up",
        account(stack.cluster, "api", READ, audience=""),
        account(stack.cluster, "other", READ, audience="other"),
    ):
        assert set(codes(stack, token)) == {Code.UNAUTHENTICATED}


def test_an_account_without_a_role_is_refused(stack):
    assert set(codes(stack, account(stack.cluster, "nobody"))) == {Code.PERMISSION_DENIED}


def test_a_reader_reads_its_own_namespace_and_cannot_report(stack):
    token = account(stack.cluster, "reader", READ, within=stack.namespace)
    expected = [
        Code.OK,
        Code.OK,
        Code.NOT_FOUND,
        Code.OK,
        Code.PERMISSION_DENIED,
        Code.NOT_FOUND,
        Code.OK,
    ]
    assert codes(stack, token, stack.namespace) == expected
    for elsewhere in ("", "default"):
        assert set(codes(stack, token, elsewhere)) == {Code.PERMISSION_DENIED}


def test_health_is_open_and_reflection_needs_a_token(stack):
    with channel(stack, "booster") as open_channel:
        assert (
            health_pb2_grpc.HealthStub(open_channel).Check(health_pb2.HealthCheckRequest()).status
            == health_pb2.HealthCheckResponse.SERVING
        )

    def listed(*flags):
        command = [
            stack.plane.programs / "grpcurl",
            "-cacert",
            stack.certificate,
            *flags,
            stack.services.booster.grpc_address,
            "list",
        ]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert "Unauthenticated" in listed().stderr
    assert (
        "BoosterService"
        in listed("-H", f"authorization: Bearer {account(stack.cluster, 'curious')}").stdout
    )


def test_one_caller_cannot_use_up_the_streams_or_send_huge_messages(stack):
    greedy, modest = (account(stack.cluster, name, READ) for name in ("greedy", "modest"))
    with channel(stack, "extractor") as shared:
        stub = FailureExtractorServiceStub(shared)
        streams = []

        def watch(token):
            streams.append(
                stub.WatchFailures(extractor_pb2.WatchFailuresRequest(), metadata=bearer(token))
            )
            return outcome(lambda: next(streams[-1]))

        assert [watch(greedy) for _ in range(MAX_STREAMS_PER_CALLER + 1)] == [
            Code.OK
        ] * MAX_STREAMS_PER_CALLER + [Code.RESOURCE_EXHAUSTED]
        assert watch(modest) == Code.OK
        streams[0].cancel()
        wait_until(lambda: watch(greedy) == Code.OK, "the closed stream to be given back")
        huge = extractor_pb2.ListFailuresRequest(page_token="x" * MAX_MESSAGE_BYTES)
        assert (
            outcome(lambda: stub.ListFailures(huge, metadata=bearer(modest)))
            == Code.RESOURCE_EXHAUSTED
        )


def test_a_new_certificate_is_served_without_a_restart_and_a_broken_one_is_not(stack, openssl):
    def served():
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_alpn_protocols(["h2"])
        host, port = stack.services.extractor.grpc_address.split(":")
        with context.wrap_socket(socket.create_connection((host, port))) as connection:
            return ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True))

    first = served()
    stack.certificate.write_text("half written")
    assert served() == first
    issue_certificate(openssl, stack.certificate.parent)
    assert served() == stack.certificate.read_text() != first
    stack.restart(stack.services.booster)
    stack.settle()
