"""plainserve-download against a hub that misbehaves. It never exits 0 without a whole model."""

import json
import os
import pty
import re
import signal
import ssl
import subprocess

import pytest

from plainserve_localcluster.processes import free_port, wait_until
from real_cluster.hub import Commit, File
from tests.support.downloads import MODEL, WEIGHTS, Download, finish, write
from tests.support.hub import FaultyHub

SIZE = len(MODEL[WEIGHTS])
PORTAL = (200, b"<html>Sign in to the network</html>")


@pytest.mark.parametrize("lists_sizes", [True, False])
def test_the_files_lie_directly_in_the_folder(hub, download, lists_sizes):
    hub.lists_sizes = lists_sizes
    assert download.succeed() == MODEL
    assert all(path.stat().st_mode & 0o004 for path in download.folder.iterdir())


@pytest.mark.parametrize(
    ("where", "fault"),
    [
        (WEIGHTS, {"cut": 500_000, "times": 4}),
        (WEIGHTS, {"hang": 500_000, "times": 1}),
        (WEIGHTS, {"answer": (503, b""), "times": 3}),
        (WEIGHTS, {"answer": (429, b"", {"Retry-After": "1"}), "times": 1}),
        ("/api/", {"answer": (502, b""), "times": 2}),
        ("/api/", {"answer": PORTAL, "times": 1}),
    ],
    ids=["cut", "silent", "unavailable", "rate limit", "listing", "captive portal"],
)
def test_a_passing_fault_costs_no_byte_twice(hub, download, where, fault):
    hub.fail(where, **fault)
    assert download.succeed(retry_seconds=12) == MODEL
    assert hub.sent[WEIGHTS] == SIZE


def test_a_server_that_ignores_ranges_still_gives_the_right_file(hub, download):
    hub.honours_ranges = False
    hub.fail(WEIGHTS, cut=500_000, times=2)
    assert download.succeed() == MODEL


@pytest.mark.parametrize("lists_sizes", [True, False])
@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
def test_a_file_that_arrives_damaged_is_fetched_again(hub, download, name, lists_sizes):
    hub.lists_sizes = lists_sizes
    hub.fail(name, corrupt=True, times=2)
    assert download.succeed() == MODEL


@pytest.mark.parametrize(
    ("where", "fault", "cause"),
    [
        (WEIGHTS, {"corrupt": True}, "CorruptWeights"),
        (WEIGHTS, {"answer": PORTAL}, "CorruptWeights"),
        (WEIGHTS, {"answer": (200, MODEL[WEIGHTS] + b"more")}, "CorruptWeights"),
        (WEIGHTS, {"cut": 0}, "HubUnreachable"),
        (WEIGHTS, {"hang": 0}, "HubUnreachable"),
        (WEIGHTS, {"answer": (503, b"")}, "HubUnreachable"),
        (WEIGHTS, {"answer": (429, b"", {"Retry-After": "3600"})}, "HubRateLimited"),
        (WEIGHTS, {"answer": (403, b"")}, "SourceAccessDenied"),
        (WEIGHTS, {"answer": (403, b"", {"X-Error-Code": "GatedRepo"})}, "GatedModel"),
        (WEIGHTS, {"answer": (404, b"")}, "ModelNotFound"),
        ("/api/", {"answer": (500, b"")}, "HubUnreachable"),
        ("/api/", {"answer": PORTAL}, "HubUnreachable"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_lasting_fault_fails_with_its_cause_and_heals(hub, download, where, fault, cause):
    hub.fail(where, **fault)
    assert download.run(retry_seconds=2).cause == cause
    assert WEIGHTS not in download.files()
    hub.heal()
    assert download.succeed() == MODEL


def test_the_same_bytes_again_and_again_are_no_progress(hub, download):
    hub.honours_ranges = False
    hub.fail(WEIGHTS, cut=500_000)
    assert download.run(retry_seconds=2).cause == "HubUnreachable"


def test_part_of_a_model_does_not_pass_while_the_hub_is_down(hub, download):
    hub.fail(WEIGHTS, answer=(503, b""))
    download.run(retry_seconds=2)
    assert "config.json" in download.files()
    hub.fail("/api/", answer=(503, b""))
    assert download.run(retry_seconds=1).cause == "HubUnreachable"


def test_a_refusal_is_not_retried(hub, download):
    hub.token = "hf_right"
    result = download.run(HF_TOKEN="hf_wrong")
    assert (result.cause, len(hub.requests)) == ("GatedModel", 1)
    assert "hf_wrong" not in result.log


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        ((), {"HF_TOKEN": "hf_right\n"}),
        ((), {"HF_AUTH_TOKEN": "hf_right", "HF_TOKEN": "hf_wrong"}),
        (("--config", '{"hf_token": "hf_right"}'), {"HF_AUTH_TOKEN": "hf_wrong"}),
    ],
)
def test_each_way_to_give_a_token(hub, download, flags, env):
    hub.token = "hf_right"
    assert download.succeed(*flags, **env) == MODEL


def test_the_token_does_not_follow_a_redirect_to_another_host(hub, download, tmp_path):
    with FaultyHub("127.0.0.2") as storage:
        storage.publish("org/model", tmp_path / "published")
        moved = {"Location": f"{storage.url}/org/model/resolve/main/{WEIGHTS}"}
        hub.fail(WEIGHTS, answer=(302, b"", moved))
        assert download.succeed(HF_TOKEN="hf_secret") == MODEL
        assert [headers.get("authorization") for *_, headers in storage.requests] == [None]
        assert "hf_secret" not in str(storage.requests)


@pytest.mark.parametrize(
    ("source", "env", "words"),
    [
        ("hf://org/other", {}, "no such repository"),
        ("hf://org/model", {"HF_REVISION": "v9"}, "has no revision v9"),
        ("hf://org/model:v9", {}, "a revision goes in HF_REVISION"),
    ],
)
def test_what_does_not_exist(download, source, env, words):
    download.source = source
    result = download.run(**env)
    assert (result.cause, words in result.log) == ("ModelNotFound", True)


def test_a_closed_port_is_named(download):
    address = f"127.0.0.1:{free_port()}"
    result = download.run(retry_seconds=1, HF_ENDPOINT=f"http://{address}")
    assert (result.cause, address in result.log) == ("HubUnreachable", True)


def test_a_blocked_host_behind_a_redirect_is_named(hub, download):
    address = f"127.0.0.1:{free_port()}"
    hub.fail(WEIGHTS, answer=(302, b"", {"Location": f"http://{address}/blob"}))
    result = download.run(retry_seconds=2)
    assert result.cause == "HubUnreachable"
    assert f"the connection to {address} " in result.log.splitlines()[-1]


def test_it_waits_for_the_end_of_the_hubs_rate_window(hub, download):
    hub.fail("/api/", answer=(429, b"", {"RateLimit": '"api";r=0;t=6'}))
    process = download.start(retry_seconds=4)
    announced = process.stderr.readline()
    hub.heal()
    assert announced.endswith("trying again in 7.0 s\n")
    assert (finish(process).code, download.files()) == (0, MODEL)
    assert sum(path.startswith("/api/") for _, path, _ in hub.requests) == 2


def test_it_goes_through_a_proxy(hub, download):
    closed = f"http://127.0.0.1:{free_port()}"
    assert download.succeed(HF_ENDPOINT=closed, HTTP_PROXY=hub.url) == MODEL


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_private_authority_needs_its_bundle(tmp_path, variable):
    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=hub -addext"
    files = ("subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate)
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    context, hub = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), FaultyHub()
    context.load_cert_chain(certificate, key)
    hub.socket = context.wrap_socket(hub.socket, server_side=True)
    with hub:
        hub.publish("org/model", write(tmp_path / "published", MODEL))
        endpoint = hub.url.removeprefix("http://")
        download = Download("hf://org/model", tmp_path / "model", HF_ENDPOINT=endpoint)
        assert download.run().cause == "CertificateNotTrusted"
        assert download.run(**{variable: "/missing.pem"}).cause == "CertificateNotTrusted"
        assert download.succeed(**{variable: str(certificate)}) == MODEL


@pytest.mark.parametrize("name", ["../out.safetensors", "/tmp/out.bin", "a/../../out.txt", "a\0b"])
def test_no_file_name_leads_out_of_the_folder(hub, download, tmp_path, name):
    files = hub.repositories["org/model"]["main"].files
    files[name] = files["config.json"]
    assert download.run("--include=*").cause == "ModelNotDownloaded"
    assert list(tmp_path.rglob("out.*")) == []


def test_no_link_leads_out_of_the_folder(hub, download, tmp_path):
    hub.publish("org/model", write(tmp_path / "published", {"extra/notes.txt": b"text"}))
    (tmp_path / "elsewhere").mkdir()
    download.folder.mkdir(parents=True)
    (download.folder / "extra").symlink_to(tmp_path / "elsewhere")
    assert download.run().cause == "ModelNotDownloaded"
    assert list((tmp_path / "elsewhere").iterdir()) == []


def test_odd_names_arrive_and_stay_out_of_the_terminal(hub, download, tmp_path):
    odd = {"a b/é #1%20?.txt": b"one", "\x1b[31m.txt": b"two"}
    hub.publish("org/model", write(tmp_path / "published", odd))
    hub.fail("31m", corrupt=True, times=1)
    result = download.run()
    assert (result.code, download.files()) == (0, MODEL | odd)
    assert "arrived damaged" in result.log
    assert "\x1b" not in result.log


def test_a_source_that_lacks_a_shard_is_no_whole_model(hub, download, tmp_path):
    index = json.dumps({"weight_map": {"a": WEIGHTS, "b": "second.safetensors"}}).encode()
    published = write(tmp_path / "published", {"model.safetensors.index.json": index})
    hub.publish("org/model", published)
    result = download.run()
    assert (result.cause, "needs second.safetensors" in result.log) == ("ModelFilesMissing", True)
    hub.publish("org/model", write(published, {"second.safetensors": b"b"}))
    assert "second.safetensors" in download.succeed()
    assert hub.sent[WEIGHTS] == SIZE


def test_a_model_that_cannot_fit_is_refused_before_any_byte(hub, download, tmp_path):
    huge = File(tmp_path / "published" / WEIGHTS, 2**60, "0" * 64)
    hub.repositories["org/model"]["main"] = Commit("a" * 40, {WEIGHTS: huge})
    assert (download.run().cause, hub.sent.total()) == ("DiskFull", 0)


def test_sigterm_stops_it_and_the_next_run_resumes(hub, download):
    hub.fail(WEIGHTS, hang=2_000_000, times=1)
    process = download.start(retry_seconds=3600)
    wait_until(lambda: download.partial_bytes() > 1_000_000, "the first bytes")
    process.send_signal(signal.SIGTERM)
    assert finish(process).code == 143
    assert not (download.folder / ".lock").exists()
    kept = download.partial_bytes()
    assert download.succeed() == MODEL
    assert hub.sent[WEIGHTS] == 2_000_000 + SIZE - kept


def test_a_pod_gets_lines_of_progress(hub, download):
    hub.fail(WEIGHTS, hang=2_000_000, times=1)
    process = download.start(retry_seconds=3600)
    line = next(line for line in process.stderr if line.startswith("Downloading"))
    hub.heal()
    assert finish(process).code == 0
    assert re.match(r"Downloading: [\d.]+ .?B of 3.0 MB \(\d+%\), [\d.]+ .?B/s", line)


def test_a_terminal_gets_a_bar(hub, download):
    hub.fail(WEIGHTS, hang=2_000_000, times=1)
    screen, terminal = pty.openpty()
    process, shown = download.start(stderr=terminal), b""
    while not re.search(rb"\r\x1b\[K\[#+ +\] 2.0 MB of 3.0 MB \(66%\)", shown):
        shown += os.read(screen, 4096)
    hub.heal()
    assert process.wait(60) == 0


def test_an_unknown_scheme_is_a_usage_error(download):
    download.source = "ms://org/model"
    result = download.run()
    assert (result.code, "hf://, s3://, obs://, gs://" in result.log) == (2, True)


def test_a_malformed_token_is_named_and_not_quoted(download):
    result = download.run(HF_AUTH_TOKEN="hunter2\nmore")
    assert (result.cause, "hunter2" in result.log) == ("SourceAccessDenied", False)
