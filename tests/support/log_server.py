"""A mock of the kubelet's log endpoint on loopback, which a real API server reads from."""

import contextlib
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from plainserve.api.kinds import Kind
from plainserve.api.meta import Object, utc_now
from plainserve_localcluster.kubelet import NODE

API_SERVER_FLAGS = ["--kubelet-preferred-address-types=InternalIP"]

_NODES = Kind("v1", "Node", "nodes", Object)


class LogServer(ThreadingHTTPServer):
    """A context manager. It registers as the node that the simulated kubelet binds pods to."""

    def __init__(self, plane):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests = []
        self._logs = {}
        self._cluster = plane.cluster
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(plane.authority, plane.authority.with_suffix(".key"))
        self.socket = tls.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.server_port}},
        }
        self._cluster.create(_NODES, "", {"metadata": {"name": NODE}, "status": status})
        return self

    def __exit__(self, *_):
        self._cluster.request("DELETE", _NODES.path("", NODE))
        self.shutdown()
        self.server_close()

    def put(self, pod, log, *, container="engine", previous=False, at=None):
        """`log` is text written `at` some time, or a function that yields bytes without limits."""
        data = log.encode() if isinstance(log, str) else log
        self._logs[pod["metadata"]["name"], container, previous] = data, at or utc_now()

    def remove(self, pod):
        self._logs = {k: v for k, v in self._logs.items() if k[0] != pod["metadata"]["name"]}

    def reads(self, pod):
        """The container and the `previous` flag of each request for this pod's logs."""
        return [key[1:] for key in self.requests if key[0] == pod["metadata"]["name"]]

    def chunks(self, pod, container, query):
        key = pod, container, query.get("previous") == "true"
        self.requests.append(key)
        if key not in self._logs:
            return None
        log, at = self._logs[key]
        if callable(log):
            return log()
        stamp = f"{at:%Y-%m-%dT%H:%M:%S.%f}000Z ".encode() if query.get("timestamps") else b""
        lines = log.removesuffix(b"\n").split(b"\n")[-int(query.get("tailLines", 0)) :]
        text = b"".join(stamp + line + b"\n" for line in lines)
        return [text[: int(query.get("limitBytes", len(text)))]]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        *_, pod, container = url.path.split("/")
        chunks = self.server.chunks(pod, container, dict(parse_qsl(url.query)))
        with contextlib.suppress(OSError):  # a reader may stop at any time
            self.send_response(400 if chunks is None else 200)
            self.end_headers()
            for chunk in chunks or [b"there is no such run"]:
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass
