"""Calls the services with grpcurl from a pod of another namespace."""

import json
import re
import subprocess

from google.protobuf import descriptor_pb2
from grpc_health.v1 import health_pb2

from plainserve.v1 import booster_pb2, extractor_pb2, serving_pb2
from tests.e2e import tool_pods
from tests.e2e.installation import GRPC_PORTS, authority, host


def _descriptors():
    """Without these, grpcurl would be refused at reflection and never try the method itself."""
    files = [module.DESCRIPTOR for module in (extractor_pb2, serving_pb2, booster_pb2, health_pb2)]
    for file in files:
        files += [needed for needed in file.dependencies if needed not in files]
    protos = [descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb) for file in files]
    return descriptor_pb2.FileDescriptorSet(file=protos).SerializeToString()


class Caller:
    def __init__(self, namespace, directory):
        """It trusts the certificate that the services have made."""
        self._namespace = namespace
        volumes = []
        for name, content in {"protoset": _descriptors(), "authority": authority()}.items():
            file = directory / name
            file.write_bytes(content)
            file.chmod(0o644)
            volumes.append({"name": name, "hostPath": {"path": str(file), "type": "File"}})
        tool_pods.start(namespace, "grpcurl", ["sleep", "infinity"], volumes)

    def call(self, service, method, token=None, request=None, *, at=None):
        """The gRPC status code, as grpcurl spells it. `at` is one pod's IP."""
        command = ["grpcurl", "-protoset=/protoset", "-max-time=30"]
        command += ["-cacert=/authority", f"-authority={host(service)}"]
        command += ["-d", json.dumps(request or {})]
        command += ["-H", f"authorization: Bearer {token}"] if token else []
        command += [f"{at or host(service)}:{GRPC_PORTS[service]}", method]
        result = subprocess.run(
            ["kubectl", "exec", "-n", self._namespace, "grpcurl", "--", *command],
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode == 0:
            return "OK"
        code = re.search(r"Code: (\w+)", result.stderr)
        assert code, result.stderr
        return code[1]
