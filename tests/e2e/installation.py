"""deploy/ inside the cluster, handled with kubectl as an operator would."""

import base64
import contextlib
import json
import shutil
import subprocess
from pathlib import Path

from plainserve_localcluster.processes import LocalClusterError, wait_until
from real_cluster.client import kubectl
from real_cluster.images import PLAINSERVE
from tests.e2e.conftest import apply
from tests.support.models import is_ready

NAMESPACE = "plainserve-system"
GRPC_PORTS = {"extractor": 7101, "serving": 7102, "booster": 7103}
SERVICES = tuple(GRPC_PORTS)
LISTS = {
    "extractor": "plainserve.v1.FailureExtractorService/ListFailures",
    "serving": "plainserve.v1.ServingService/ListServingStatuses",
    "booster": "plainserve.v1.BoosterService/ListBoosterStatuses",
}
OVERLAYS = Path(__file__).parent / "overlays"
PATIENCE = 240


def host(service):
    return f"plainserve-{service}.{NAMESPACE}.svc"


def account(service):
    return f"system:serviceaccount:{NAMESPACE}:plainserve-{service}"


def objects(kind):
    return json.loads(kubectl("get", kind, "-n", NAMESPACE, "-o", "json"))["items"]


def authority():
    """The certificate that the services have made for themselves."""
    field = "-o", r"jsonpath={.data.ca\.crt}"
    return base64.b64decode(kubectl("get", "secret/plainserve-grpc-tls", "-n", NAMESPACE, *field))


def install(overlay):
    # A pod template that breaks Pod Security only gets a warning.
    kubectl("apply", "--warnings-as-errors", "-k", OVERLAYS / overlay)
    wait_rolled_out()


def uninstall(overlay):
    kubectl("delete", "--ignore-not-found", "-k", OVERLAYS / overlay, f"--timeout={PATIENCE}s")


def wait_rolled_out():
    try:
        kubectl("rollout", "status", "deployment", "-n", NAMESPACE, f"--timeout={PATIENCE}s")
    except LocalClusterError as error:
        raise AssertionError(f"{error}\n{kubectl('describe', 'pods', '-n', NAMESPACE)}") from None
    wait_until(lambda: all(map(is_ready, objects("pods"))), "the old pods to go", PATIENCE)


def logs():
    selector = "app.kubernetes.io/name=plainserve"
    return kubectl("logs", "-n", NAMESPACE, "-l", selector, "--tail=-1")


@contextlib.contextmanager
def port_forward(service):
    """Yields the local address of the service's gRPC port."""
    target = [f"service/plainserve-{service}", ":grpc", "--address=127.0.0.1"]
    with subprocess.Popen(
        ["kubectl", "port-forward", "-n", NAMESPACE, *target], stdout=subprocess.PIPE, text=True
    ) as forwarding:
        try:
            # Forwarding from 127.0.0.1:PORT -> 7101
            yield forwarding.stdout.readline().split()[2]
        finally:
            forwarding.terminate()


def grpcurl(service, method, request, options=("-plaintext",)):
    with port_forward(service) as address:
        command = ["grpcurl", *options, "-d", json.dumps(request), address, method]
        return json.loads(subprocess.check_output(command, timeout=60))


def create_tls_secret(directory):
    """Returns the file of the certificate, which is its own authority."""
    certificate, key = directory / "tls.crt", directory / "tls.key"
    names = ",".join(f"DNS:{host(service)}" for service in SERVICES)
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=plainserve"
    subprocess.run(
        [
            *request.split(),
            "-addext",
            f"subjectAltName={names}",
            "-keyout",
            key,
            "-out",
            certificate,
        ],
        check=True,
        capture_output=True,
    )
    files = (f"--from-file={file}" for file in (certificate, key, f"ca.crt={certificate}"))
    kubectl("create", "secret", "generic", "plainserve-tls", "-n", NAMESPACE, *files)
    return certificate


def start_tool_pod(namespace, program, command, volumes=(), **spec):
    """Runs a program of this machine in a pod, since there is no registry to pull its image from.

    The pod is named after the program. Each volume is mounted at /NAME. Returns the pod's IP.
    """
    binary = {"name": program, "hostPath": {"path": shutil.which(program), "type": "File"}}
    mounts = [
        {"name": program, "mountPath": f"/usr/local/bin/{program}", "readOnly": True},
        *({"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in volumes),
    ]
    container = {"name": program, "image": PLAINSERVE, "command": command, "volumeMounts": mounts}
    apply(
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": program, "namespace": namespace},
            "spec": {
                "terminationGracePeriodSeconds": 0,
                "containers": [container],
                "volumes": [binary, *volumes],
            }
            | spec,
        }
    )
    pod = (f"pod/{program}", "-n", namespace)
    kubectl("wait", "--for=condition=Ready", *pod, f"--timeout={PATIENCE}s")
    return kubectl("get", *pod, "-o", "jsonpath={.status.podIP}")
