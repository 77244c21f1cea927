"""Plays the demo."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from importlib import resources
from pathlib import Path

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from plainserve import crds
from plainserve.api.kinds import MODEL_BOOSTER
from plainserve.api.meta import Json
from plainserve.api.reasons import Reason
from plainserve.api.status import ACTIVE
from plainserve_cli.commands.demo import story
from plainserve_cli.exits import Exit
from plainserve_localcluster import binaries
from plainserve_localcluster.control_plane import ControlPlane
from plainserve_localcluster.kubelet import SimulatedKubelet
from plainserve_localcluster.processes import LocalClusterError, wait_until
from plainserve_localcluster.services import Services, script


def run_demo(console: Console, *, keep: bool) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    programs = binaries.install()
    with contextlib.ExitStack() as stack:
        directory = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="plainserve-demo-"))
        )
        console.print("Starting a real etcd, kube-apiserver and kube-controller-manager...")
        plane = stack.enter_context(ControlPlane(programs, directory, crds.definitions()))
        console.print("Starting failure-extractor, serving and booster...")
        # There is no kubelet to read logs from.
        services = stack.enter_context(
            Services(plane.kubeconfig, directory, own={"extractor": ["--read-logs=false"]})
        )
        recordings = resources.files(__package__) / "recordings"
        stack.enter_context(SimulatedKubelet(plane.cluster, "", recordings, story.recording_for))
        console.print(
            "The kubelet is SIMULATED: it runs nothing, and replays pods recorded on a real node.",
            style="yellow",
        )
        for number, scene in enumerate(story.SCENES, 1):
            console.print(f"\n{number}. {scene.title}", style="bold")
            _show(console, plane, _play(plane, scene, first=number == 1))
            if scene.reason == Reason.CRASHED:
                _ask_why(console, plane)
        if keep:
            _suggest(console, plane, services)
            with contextlib.suppress(KeyboardInterrupt):
                threading.Event().wait()


def _play(plane: ControlPlane, scene: story.Scene, *, first: bool) -> Json:
    """Applies the scene's spec, and returns the Active condition that it leads to."""
    cluster = plane.cluster
    if first:
        booster = cluster.create(MODEL_BOOSTER, story.NAMESPACE, story.manifest(scene))
    else:
        booster = cluster.patch(MODEL_BOOSTER, story.NAMESPACE, story.NAME, {"spec": scene.spec})
    expected = ACTIVE, scene.reason, booster["metadata"]["generation"]

    def shown() -> Json | None:
        status = (cluster.get(MODEL_BOOSTER, story.NAMESPACE, story.NAME) or {}).get("status", {})
        conditions: list[Json] = status.get("conditions", [])
        return next(
            (
                c
                for c in conditions
                if (c["type"], c["reason"], c["observedGeneration"]) == expected
            ),
            None,
        )

    return wait_until(shown, f"the ModelBooster to show {scene.reason}")


def _show(console: Console, plane: ControlPlane, active: Json) -> None:
    kubectl = [
        str(plane.programs / "kubectl"),
        f"--kubeconfig={plane.kubeconfig}",
        f"--cache-dir={plane.directory / 'cache'}",
    ]
    table = subprocess.run(
        [*kubectl, "get", "modelbooster"], capture_output=True, text=True, check=True
    )
    console.print("$ kubectl get modelbooster", style="dim")
    console.print(table.stdout, end="")
    console.print(
        Padding(
            Text(active["message"], "green" if active["status"] == "True" else "red"),
            (0, 2),
            expand=False,
        )
    )


def _ask_why(console: Console, plane: ControlPlane) -> None:
    # There is no kubelet to read logs from.
    arguments = ["why", story.NAME, "--no-logs"]
    # A surrounding pod must not point it at another cluster.
    env = {name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_")}
    env |= {"KUBECONFIG": str(plane.kubeconfig), "no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
    console.print(f"$ plainserve {shlex.join(arguments)}", style="dim")
    program = [sys.executable, "-c", "from plainserve_cli.main import app; app()"]
    code = subprocess.run([*program, *arguments], env=env, check=False).returncode
    if code != Exit.FAILING:
        raise LocalClusterError(f"plainserve why saw no failure, and exited with {code}")


def _suggest(console: Console, plane: ControlPlane, services: Services) -> None:
    edit = {"op": "replace", "path": "/spec/backend/workers/0/image", "value": "vllm/vllm:v99"}
    folders = (plane.programs, Path(script("plainserve")).absolute().parent)
    kubeconfig = shlex.quote(str(plane.kubeconfig))
    programs = ":".join(shlex.quote(str(folder)) for folder in folders)
    methods = {
        services.extractor: "FailureExtractorService/ListFailures",
        services.serving: "ServingService/ListServingStatuses",
        services.booster: "BoosterService/ListBoosterStatuses",
    }
    lines = [
        f'export KUBECONFIG={kubeconfig} PATH={programs}:"$PATH"',
        f"kubectl patch modelbooster {story.NAME} --type json -p '{json.dumps([edit])}'",
        "kubectl get modelbooster,modelserving,pod -o wide",
        f"plainserve why {story.NAME} --no-logs",
        *(f"grpcurl -plaintext {s.grpc_address} plainserve.v1.{m}" for s, m in methods.items()),
        f"curl -s http://{services.extractor.metrics_address}/metrics | grep ^plainserve_pod",
    ]
    console.print(
        "\nThe cluster stays up until you press Ctrl-C. In another terminal, try:\n", style="bold"
    )
    for line in lines:
        console.print(f"  {line}", soft_wrap=True)
