"""The preStop hook, as the booster generates it, against a stand-in for an engine's HTTP server."""

import contextlib
import http.server
import shutil
import socket
import subprocess
import sys
import threading

import pytest

from plainserve_localcluster.processes import free_port, wait_until
from tests.support.conversion import mount_scripts, roles
from tests.support.manifests import booster, worker

GAUGES = {
    "vLLM": ('vllm:num_requests_running{model="a b"}', "vllm:num_requests_waiting{}"),
    "SGLang": ('sglang:num_running_reqs{tp_rank="0"}', "sglang:num_queue_reqs{}"),
    "LlamaCpp": ("llamacpp:requests_processing", "llamacpp:requests_deferred"),
}


@contextlib.contextmanager
def engine(answers, backend_type="vLLM"):
    """Takes an item off `answers` for each request: the two gauges, or a status to refuse with."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            answer = answers.pop(0) if len(answers) > 1 else answers[0]
            server.asked += 1
            self.send_response(answer if isinstance(answer, int) else 200)
            self.end_headers()
            counts = () if isinstance(answer, int) else answer
            for name, count in zip(GAUGES[backend_type], counts, strict=False):
                self.wfile.write(f"# TYPE {name} gauge\n{name} {count}\n".encode())
            self.wfile.write(b"vllm:num_requests_waiting_by_reason 7.0\n")
            self.wfile.write(f"vllm:prompt_tokens_total {server.asked * server.pace}\n".encode())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.pace = 0, 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["curl", "python3"])
def drain(request, tmp_path):
    """Starts the hook in an image that has one HTTP client, and whose pauses take no time."""
    client = sys.executable if request.param == "python3" else shutil.which("curl")
    if client is None:
        pytest.skip("curl is not installed")
    programs = {name: shutil.which(name) for name in ("sh", "grep", "cat")}
    for name, program in (
        programs | {"sleep": shutil.which("true"), request.param: client}
    ).items():
        (tmp_path / name).symlink_to(program)

    def start(port, backend_type="vLLM", template="entryTemplate"):
        pods = 1 if template == "entryTemplate" else 2
        # The hang check would take some of the answers. test_hang_check.py has it.
        engines = worker(pods=pods, config={"port": port})
        (role,) = roles(booster("m", engines, type=backend_type, hangTimeoutSeconds=0))
        (container,) = role[template]["spec"]["containers"]
        mounted = mount_scripts(role[template], container, tmp_path / template)
        hook = mounted(container["lifecycle"]["preStop"]["exec"]["command"])
        # A proxy that is meant for downloads must not get the engine's requests.
        proxy = f"http://127.0.0.1:{free_port()}"
        env = {"PATH": str(tmp_path), "http_proxy": proxy, "ENTRY_ADDRESS": "127.0.0.1"}
        return subprocess.Popen(hook, env=env, stderr=subprocess.PIPE, text=True)

    return start


def ends_quietly(hook):
    return (hook.communicate(timeout=60)[1], hook.returncode) == ("", 0)


@pytest.mark.parametrize("backend_type", GAUGES)
def test_it_waits_for_the_last_request(drain, backend_type):
    answers = [(2.0, 1.0), (10, 0), (0.0, 3.0), (0, 0), (1.0, 0.0), (0.0, 0.0), (0, 0), (9, 9)]
    with engine(answers, backend_type) as server:
        assert ends_quietly(drain(server.server_port, backend_type))
    assert answers == [(9, 9)]


def test_it_waits_for_a_client_to_leave_its_connection(drain):
    with engine([(0, 0)]) as server:
        server.pace = 1  # requests that are too short for the gauges
        with socket.create_connection(server.server_address):
            hook = drain(server.server_port)
            wait_until(lambda: server.asked > 15 or hook.poll() is not None, "the hook to ask")
            assert hook.poll() is None
        assert ends_quietly(hook)
    assert server.asked < 60


@pytest.mark.parametrize("drain", ["curl"], indirect=True)  # each look would start a Python
@pytest.mark.parametrize(("pace", "looks"), [(0, 12), (1, 60)])
def test_a_connection_holds_the_pod_only_so_long_and_its_workers_longer(drain, pace, looks):
    with engine([(0, 0)]) as server, socket.create_connection(server.server_address):
        server.pace = pace
        assert ends_quietly(drain(server.server_port))
        assert server.asked == looks
        assert ends_quietly(drain(server.server_port, template="workerTemplate"))
        assert server.asked > 2 * looks + 5


@pytest.mark.parametrize("template", ["entryTemplate", "workerTemplate"])
def test_it_ends_for_an_engine_that_never_started(drain, template):
    assert ends_quietly(drain(free_port(), template=template))


@pytest.mark.parametrize(
    ("backend_type", "answer"), [("vLLM", (1, 0)), ("vLLM", 404), ("SGLang", (0, 0))]
)
def test_a_worker_stays_until_its_entry_pod_is_gone(drain, backend_type, answer):
    with engine([answer], backend_type) as server:
        hook = drain(server.server_port, backend_type, "workerTemplate")
        wait_until(lambda: server.asked > 5, "the hook to keep asking")
    assert ends_quietly(hook)


def test_without_metrics_it_waits_for_open_connections(drain):
    with engine([401], "LlamaCpp") as server:
        with socket.create_connection(server.server_address):
            hook = drain(server.server_port, "LlamaCpp")
            wait_until(lambda: server.asked > 5, "the hook to keep asking")
        assert ends_quietly(hook)
