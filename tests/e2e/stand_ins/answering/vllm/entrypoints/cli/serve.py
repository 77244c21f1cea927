"""Stands in for a vLLM that spans pods. It answers " Paris", but only while it has its worker.

It takes llama.cpp's --ctx-size too, so that the same edits suit both.
"""

import argparse
import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_UNUSED = "ctx-size seed served-model-name nnodes node-rank"
_UNUSED += " tensor-parallel-size pipeline-parallel-size"
_PEER_PORT = 29500
_worker_lost = threading.Event()


class ServeSubcommand:
    def validate(self, _):
        pass


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, "vllm:num_requests_running 0.0\n")

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        completion = json.dumps({"choices": [{"text": " Paris"}]})
        self.answer(500 if _worker_lost.is_set() else 200, completion)

    def answer(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("command_and_model", nargs=2)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--master-addr")
    parser.add_argument("--headless", action="store_true")
    for name in _UNUSED.split():
        parser.add_argument(f"--{name}")
    flags = parser.parse_args()
    _weights = b"w" * 40_000_000
    if flags.headless:
        while (link := socket.socket()).connect_ex((flags.master_addr, _PEER_PORT)):
            time.sleep(0.5)
        time.sleep(86400)
    link, _ = socket.create_server(("", _PEER_PORT)).accept()
    threading.Thread(target=lambda: link.recv(1) or _worker_lost.set(), daemon=True).start()
    ThreadingHTTPServer(("", flags.port), Handler).serve_forever()
