"""A stand-in for an engine's /metrics, on loopback."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextlib.contextmanager
def engine_metrics(body=""):
    """Set `body`, `status` and `headers`. `requests` has the path and the headers of each."""
    engine = SimpleNamespace(body=body, status=200, headers={}, requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            engine.requests.append((self.path, dict(self.headers)))
            self.send_response(engine.status)
            for header in engine.headers.items():
                self.send_header(*header)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(engine.body.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        engine.port = server.server_port
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield engine
        finally:
            server.shutdown()
