"""An admission webhook on loopback, which a real API server calls for one namespace."""

import base64
import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from plainserve.api import kinds
from plainserve.api.meta import Object
from plainserve_localcluster.processes import wait_until

CONFIGURATION = kinds.Kind(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
    Object,
)
_CONFIG_MAP = kinds.Kind("v1", "ConfigMap", "configmaps", Object)


def allow(_):
    return {"allowed": True}


def deny(_):
    return {"allowed": False, "status": {"code": 403, "message": "the policy forbids it"}}


def deny_with_conflict(_):
    return {"allowed": False, "status": {"code": 409, "message": "the policy forbids it"}}


def fail(_):
    return None


def drop(field, key):
    """Removes a label or an annotation."""

    def answer(obj):
        if key not in obj["metadata"].get(field, {}):
            return allow(obj)
        patch = [{"op": "remove", "path": f"/metadata/{field}/{key.replace('/', '~1')}"}]
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        return {"allowed": True, "patchType": "JSONPatch", "patch": encoded}

    return answer


class Webhook(ThreadingHTTPServer):
    """A context manager. `answer` gives the response for an object, or None for an error 500."""

    request_queue_size = 128

    def __init__(self, plane, namespace, answer=allow, kind=kinds.POD, operations=("CREATE",)):
        super().__init__(("127.0.0.1", 0), _Handler)
        # The API server's own certificate is valid for this address too.
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(plane.authority, plane.authority.with_suffix(".key"))
        self._plane, self._namespace = plane, namespace
        self._rule = _rule(kind, operations)
        self.answer, self.in_force = answer, False
        self.calls = []
        """The object of each call that was no dry run."""
        self.hanging = []
        self._released = threading.Event()

    def hang(self, obj):
        """An answer that waits for `release`."""
        self.hanging.append(obj)
        self._released.wait()
        return allow(obj)

    @contextlib.contextmanager
    def refusing_late(self):
        """Calls hang, and are refused when the block ends."""
        self.answer = lambda obj: self.hang(obj) and deny(obj)
        yield
        self.release()

    def release(self):
        self._released.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        cluster, selected = self._plane.cluster, {"kubernetes.io/metadata.name": self._namespace}
        hook = {
            "name": "test.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "namespaceSelector": {"matchLabels": selected},
            "rules": [self._rule, _rule(_CONFIG_MAP, ["CREATE"])],
            "clientConfig": {
                "url": f"https://127.0.0.1:{self.server_port}/",
                "caBundle": base64.b64encode(self._plane.authority.read_bytes()).decode(),
            },
        }
        cluster.create(CONFIGURATION, "", {"metadata": {"name": self._name}, "webhooks": [hook]})
        wait_until(self._is_called, "the webhook to be in force")
        return self

    def __exit__(self, *_):
        self.answer = allow
        self.release()
        self._plane.cluster.request("DELETE", CONFIGURATION.path("", self._name))
        wait_until(lambda: not self._is_called(), "the webhook to be out of force")
        self.shutdown()
        self.server_close()

    @property
    def _name(self):
        return f"hook-{self.server_port}"

    def _is_called(self):
        self.in_force, probe = False, {"metadata": {"name": "probe"}}
        self._plane.cluster.create(_CONFIG_MAP, self._namespace, probe, "&dryRun=All")
        return self.in_force

    def finish_request(self, request, client_address):
        # The API server drops the connections that it opened in reserve.
        with contextlib.suppress(OSError), self._tls.wrap_socket(request, server_side=True) as tls:
            super().finish_request(tls, client_address)


def _rule(kind, operations):
    return {
        "apiGroups": [kind.api_version.rpartition("/")[0]],
        "apiVersions": ["*"],
        "resources": [kind.plural],
        "operations": list(operations),
    }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review, hook = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        request = review.pop("request")
        obj = request["object"] or request["oldObject"]
        if request["kind"]["kind"] == _CONFIG_MAP.name:
            hook.in_force, response = True, allow(obj)
        else:
            hook.calls += [] if request["dryRun"] else [obj]
            response = hook.answer(obj)
        if response is None:
            self.send_error(500)
            return
        body = json.dumps(review | {"response": response | {"uid": request["uid"]}}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
