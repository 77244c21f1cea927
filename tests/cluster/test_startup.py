"""How a service starts and stops: flags, logs, and the one line that says why it cannot start."""

import json
import os
import socket
import subprocess

import pytest

from plainserve_localcluster.control_plane import ControlPlane
from plainserve_localcluster.processes import free_port
from plainserve_localcluster.services import NAMES, Service


def refusal(name, kubeconfig, directory, *flags, code=1):
    """The one line with which a service gives up."""
    command = Service(name, kubeconfig, directory, flags).command
    env = {"KUBECONFIG": str(kubeconfig), "PATH": os.environ["PATH"]}
    result = subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=60, check=False
    )
    assert (result.returncode, result.stdout) == (code, ""), result.stderr
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize("name", NAMES)
def test_no_cluster_is_said_in_one_line(plane, tmp_path, name):
    assert "no cluster" in refusal(name, tmp_path / "absent", tmp_path)
    plane.write_kubeconfig(tmp_path / "down", url=f"https://127.0.0.1:{free_port()}")
    assert "cannot reach the cluster at https://127.0.0.1" in refusal(
        name, tmp_path / "down", tmp_path
    )


def test_a_broken_kubeconfig_and_a_wrong_token_are_said_in_one_line(plane, tmp_path):
    (tmp_path / "broken").write_text("clusters: [\n")
    assert "cannot use the kubeconfig" in refusal("serving", tmp_path / "broken", tmp_path)
    plane.write_kubeconfig(tmp_path / "stranger", token="wrong")
    assert "Unauthorized" in refusal("serving", tmp_path / "stranger", tmp_path)


@pytest.mark.parametrize("flag", ["--grpc-address", "--metrics-address"])
def test_a_busy_port_is_said_in_one_line(stack, tmp_path, flag):
    with socket.create_server(("127.0.0.1", free_port())) as taken:
        for address in (f"127.0.0.1:{taken.getsockname()[1]}", stack.services.booster.grpc_address):
            line = refusal("booster", stack.plane.kubeconfig, tmp_path, f"{flag}={address}")
            assert (
                f"cannot listen on {address}: address already in use; choose another {flag}" in line
            )


def test_missing_crds_are_said_in_one_line(programs, tmp_path):
    with ControlPlane(programs, tmp_path, []) as bare:
        for name in ("serving", "booster"):
            assert "is not installed; run: kubectl apply -k deploy/crds" in refusal(
                name, bare.kubeconfig, tmp_path
            )


def test_a_bad_flag_is_said_in_one_line(plane, tmp_path):
    assert "--max-pods: 'many' is not a whole number" in refusal(
        "serving", plane.kubeconfig, tmp_path, "--max-pods=many", code=2
    )


def test_flags_come_from_variables_and_sigterm_stops_cleanly(plane, tmp_path):
    service = Service("extractor", plane.kubeconfig, tmp_path, [])
    service.env |= {"PLAINSERVE_LOG_FORMAT": "json", "PLAINSERVE_NAMESPACE": "default"}
    service.start()
    service.wait_ready()
    assert service.stop() == 0
    records = [json.loads(line) for line in service.log.read_text().splitlines()]
    assert [record["message"] for record in records] == ["listening", "ready", "stopped"]
    assert records[0]["grpc"] == service.grpc_address
