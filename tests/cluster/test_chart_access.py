"""Access as the chart sets it up: the certificate, loopback in a pod, and who may run what."""

import base64
import os
import subprocess
import sys

import grpc
import pytest

from plainserve.api import kinds
from plainserve.api.meta import Object
from plainserve.v1 import booster_pb2
from plainserve.v1.booster_pb2_grpc import BoosterServiceStub
from plainserve_localcluster.services import Service
from tests.support.chart import HOME, permissions, pod_of, render, variables
from tests.support.crashes import Account
from tests.support.manifests import booster, role, serving, worker
from tests.support.models import new_namespace
from tests.support.stack import running_stack

SECRET = kinds.Kind("v1", "Secret", "secrets", Object)
MOUNT = "/etc/plainserve/tls"
PRIVILEGED = {"securityContext": {"privileged": True}}


@pytest.fixture(scope="module")
def objects():
    return render()


def start_init_container(objects, kubeconfig, namespace, mount):
    (step,) = pod_of(objects, "serving")["initContainers"]
    filled_in = {"python": sys.executable, "$(POD_NAMESPACE)": namespace, MOUNT: str(mount)}
    command = [filled_in.get(word, word) for word in step["command"] + step["args"]]
    env = {"PATH": os.environ["PATH"], "KUBECONFIG": str(kubeconfig)}
    return subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)


def outcome(process):
    return process.communicate()[1], process.returncode


def mount_secret(plane, namespace, folder):
    files = plane.cluster.get(SECRET, namespace, "plainserve-grpc-tls")["data"]
    for name, content in files.items():
        (folder / name).write_bytes(base64.b64decode(content))
    return files


def test_the_certificate_is_made_once_with_the_right_to_create_alone(plane, objects, tmp_path):
    namespace, account = new_namespace(plane.cluster), Account(plane)

    def start():
        return start_init_container(objects, account.kubeconfig, namespace, tmp_path)

    error, code = outcome(start())
    assert (code, error.count("\n"), "cannot create the Secret" in error) == (1, 1, True)
    rules = objects["Role", HOME, "plainserve-serving-certificate"]["rules"]
    assert permissions(rules) == {("", "secrets", "create", "")}
    account.grant("secrets", verbs=["create"])
    assert [outcome(replica) for replica in (start(), start())] == [("", 0)] * 2
    first = plane.cluster.get(SECRET, namespace, "plainserve-grpc-tls")
    assert outcome(start()) == ("", 0)
    assert plane.cluster.get(SECRET, namespace, "plainserve-grpc-tls") == first

    # A pod that has the certificate asks the API server nothing.
    mount_secret(plane, namespace, tmp_path)
    assert outcome(start_init_container(objects, os.devnull, namespace, tmp_path)) == ("", 0)


@pytest.fixture
def in_a_pod(plane, objects, tmp_path):
    """A booster with the chart's variables. 127.0.0.2 stands for its pod's address."""
    namespace = new_namespace(plane.cluster)
    assert outcome(start_init_container(objects, plane.kubeconfig, namespace, tmp_path)) == ("", 0)
    mount_secret(plane, namespace, tmp_path)
    service = Service("booster", plane.kubeconfig, tmp_path, [f"--namespace={namespace}"])
    service.port, service.home = service.grpc_address.rpartition(":")[2], namespace
    service.command.append(f"--grpc-address=0.0.0.0:{service.port}")
    for name, value in variables(pod_of(objects, "booster")).items():
        service.env[name] = value.replace(MOUNT, str(tmp_path))
    service.start()
    try:
        service.wait_ready()
        yield service
    finally:
        service.stop()


def test_a_pod_speaks_tls_and_its_loopback_only_reads(plane, in_a_pod, tmp_path):
    def grpcurl(host, *flags, method="ListBoosterStatuses"):
        target = f"{host}:{in_a_pod.port}", f"plainserve.v1.BoosterService/{method}"
        command = [plane.programs / "grpcurl", "-connect-timeout=3", "-d={}", *flags, *target]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    # Each connection must get the right one of the two listeners that share the port.
    assert [grpcurl("127.0.0.1", "-plaintext").stderr for _ in range(5)] == [""] * 5
    assert "Unauthenticated" in grpcurl("127.0.0.1", "-plaintext", method="ReportSummaries").stderr
    assert "Failed to dial" in grpcurl("127.0.0.2", "-plaintext").stderr

    name = f"plainserve-booster-team-a.{in_a_pod.home}.svc"
    trusting = "-cacert", tmp_path / "ca.crt", "-authority"
    assert grpcurl("127.0.0.2", *trusting, name).stderr == ""
    assert "certificate" in grpcurl("127.0.0.2", *trusting, "plainserve-booster.other.svc").stderr
    credentials = grpc.ssl_channel_credentials((tmp_path / "ca.crt").read_bytes())
    options = [("grpc.ssl_target_name_override", name), ("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(f"127.0.0.2:{in_a_pod.port}", credentials, options) as channel:
        request = booster_pb2.ListBoosterStatusesRequest()
        assert not BoosterServiceStub(channel).ListBoosterStatuses(request, timeout=30).statuses


def test_only_those_who_write_deployments_get_to_write_models(plane, objects):
    def writes(rules, *resources):
        changing = ("create", "update", "patch", "*")
        return any(r in (*resources, "*") and v in changing for _, r, v, _ in permissions(rules))

    roles = [each for each in objects.values() if "rules" in each]
    writers = [each for each in roles if writes(each["rules"], "modelboosters", "modelservings")]
    bound = {each["roleRef"]["name"] for each in objects.values() if "roleRef" in each}
    assert {each["metadata"]["name"] for each in writers} & bound == {"plainserve-booster"}
    extended = {key for each in writers for key in each["metadata"]["labels"] if "aggregate" in key}
    assert extended
    for label in extended:
        path = f"/apis/rbac.authorization.k8s.io/v1/clusterroles?labelSelector={label}"
        built_in = plane.cluster.request("GET", path)["items"]
        assert any(writes(each.get("rules") or (), "deployments") for each in built_in), label


def test_pod_security_refuses_a_privileged_model_and_the_status_says_so(plane, tmp_path):
    direct = role()
    direct["entryTemplate"]["spec"]["containers"][0] |= PRIVILEGED
    patch = {"spec": {"containers": [{"name": "engine"} | PRIVILEGED]}}
    manifests = booster("boosted", worker(podTemplate=patch)), serving("direct", direct)
    baseline = {"pod-security.kubernetes.io/enforce": "baseline"}
    with running_stack(plane, tmp_path, baseline) as stack:
        for model in [stack.create(manifest) for manifest in manifests]:
            message = model.wait_reason("PodCreationFailed", "violates PodSecurity")["message"]
            assert "must not set securityContext.privileged=true" in message
            failure = model.status["modelStatus"]["lastFailureInfo"]
            assert failure["cause"] == "PodSecurityViolation"
        assert stack.list(kinds.POD) == {}
