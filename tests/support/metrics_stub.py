"""A stub of the custom metrics API on loopback, which a real API server aggregates."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from plainserve.api import kinds
from plainserve.api.meta import Object, timestamp, utc_now
from plainserve_localcluster.processes import wait_until
from tests.support.status_rules import conditions

GROUP, VERSION = "custom.metrics.k8s.io", "v1beta2"
METRIC = "requests_waiting"
_API_SERVICE = kinds.Kind("apiregistration.k8s.io/v1", "APIService", "apiservices", Object)
_NAME = f"{VERSION}.{GROUP}"


class MetricsStub(ThreadingHTTPServer):
    """A context manager. It shares `waiting` requests out among the pods that are asked about."""

    def __init__(self, stack):
        super().__init__(("127.0.0.1", 0), _Handler)
        authority, tls = stack.plane.authority, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(authority, authority.with_suffix(".key"))
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.stack, self.waiting = stack, 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        cluster, namespace = self.stack.cluster, self.stack.namespace
        loopback = {"type": "ExternalName", "externalName": "localhost"}
        cluster.create(kinds.SERVICE, namespace, {"metadata": {"name": "stub"}, "spec": loopback})
        spec = {
            "group": GROUP,
            "version": VERSION,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "insecureSkipTLSVerify": True,
            "service": {"namespace": namespace, "name": "stub", "port": self.server_port},
        }
        cluster.create(_API_SERVICE, "", {"metadata": {"name": _NAME}, "spec": spec})

        def is_available():
            found = conditions(cluster.get(_API_SERVICE, "", _NAME))
            return found.get("Available", {}).get("status") == "True"

        wait_until(is_available, "the stub to be aggregated")
        return self

    def __exit__(self, *_):
        self.stack.cluster.request("DELETE", _API_SERVICE.path("", _NAME))
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """The API server drops the connections that it opened in reserve."""

    def values(self, selector):
        pods = self.stack.list(kinds.POD, selector)
        return [
            {
                "describedObject": {"kind": "Pod", "namespace": self.stack.namespace, "name": name},
                "metric": {"name": METRIC},
                "timestamp": timestamp(utc_now()),
                "value": f"{1000 * self.waiting // len(pods)}m",
            }
            for name in pods
        ]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, version = urlsplit(self.path), f"{GROUP}/{VERSION}"
        if url.path.endswith(METRIC):
            items = self.server.values(parse_qs(url.query)["labelSelector"][0])
            answer = {"kind": "MetricValueList", "apiVersion": version, "items": items}
        elif url.path == f"/apis/{version}":
            resource = {"name": f"pods/{METRIC}", "namespaced": True, "kind": "MetricValueList"}
            answer = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": version}
            answer["resources"] = [resource | {"verbs": ["get"]}]
        else:
            self.send_error(404)
            return
        body = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
