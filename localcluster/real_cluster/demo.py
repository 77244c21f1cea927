"""make demo-real: a model answers, also after a bad edit, with nothing simulated."""

import contextlib
import json
import subprocess
import sys

import yaml
from rich.console import Console

from plainserve.api.meta import Json
from plainserve_cli import terminal
from plainserve_cli.exits import Exit
from plainserve_localcluster.processes import LocalClusterError, wait_until
from plainserve_localcluster.services import script
from real_cluster import images
from real_cluster.client import NODE_IP, QUESTION, REPO, chat, kubectl, model_folder, text_of
from real_cluster.hub import Hub

_NAME = "smol"
_REPOSITORY = "local/SmolLM2-135M-Instruct-GGUF"
_PATIENCE = 300


def _manifest(hub: Hub, model_files: str) -> Json:
    backend = {
        "type": "LlamaCpp",
        "modelURI": f"hf://{_REPOSITORY}",
        "modelFiles": [model_files],
        "env": [{"name": "HF_ENDPOINT", "value": hub.url}],
        "workers": [{"image": images.LLAMA_CPP, "config": {"ctx-size": 1024, "threads": 1}}],
    }
    return {
        "apiVersion": "workload.serving.volcano.sh/v1alpha1",
        "kind": "ModelBooster",
        "metadata": {"name": _NAME},
        "spec": {"backend": backend},
    }


def _apply(console: Console, manifest: Json, reason: str) -> None:
    """Returns once the ModelBooster shows the reason."""
    applied = json.loads(kubectl("apply", "-f", "-", "-o", "json", stdin=json.dumps(manifest)))
    expected = "Active", reason, applied["metadata"]["generation"]

    def shown() -> bool:
        status = json.loads(kubectl("get", "modelbooster", _NAME, "-o", "json")).get("status", {})
        conditions = status.get("conditions", ())
        return any(
            (c["type"], c["reason"], c["observedGeneration"]) == expected for c in conditions
        )

    wait_until(shown, f"the ModelBooster to show {reason}", _PATIENCE)
    console.print("$ kubectl get modelbooster", style="dim")
    console.print(kubectl("get", "modelbooster"), end="")


def _ask(console: Console) -> None:
    def answer() -> str | None:
        # The Service takes a moment longer than the status.
        with contextlib.suppress(OSError):
            return text_of(chat("default", _NAME))
        return None

    console.print(f"POST /v1/chat/completions through the Service: {QUESTION}", style="dim")
    console.print(f"  {wait_until(answer, 'an answer')}", style="green")


def _play(console: Console, hub: Hub) -> None:
    console.print("Installing deploy/, which runs the three services in our image...")
    images.load_llama_cpp()
    images.load_plainserve()
    kubectl("apply", "-k", REPO / "deploy/crds")
    kubectl("wait", "--for=condition=Established", "crd", "--all")
    kubectl("apply", "-k", REPO / "localcluster/real_cluster/deploy")
    kubectl("rollout", "status", "deployment", "-n", "plainserve-system", f"--timeout={_PATIENCE}s")
    hub.publish(_REPOSITORY, model_folder("gguf"))
    console.print("The cluster is cut off from the internet, so a local hub has the model.")

    console.print("\n1. Apply a ModelBooster", style="bold")
    healthy = _manifest(hub, "*Q8_0*")
    console.print(yaml.safe_dump(healthy, sort_keys=False))
    _apply(console, healthy, "ModelAvailable")
    _ask(console)

    console.print("\n2. Ask for a quantisation that the repository lacks", style="bold")
    _apply(console, _manifest(hub, "*Q4_K_M*"), "TrialFailed")
    console.print(f"$ plainserve why {_NAME}", style="dim")
    code = subprocess.run([script("plainserve"), "why", _NAME], check=False).returncode
    if code != Exit.FAILING:
        raise LocalClusterError(f"plainserve why saw no failure, and exited with {code}")
    _ask(console)

    console.print("\n3. Put the spec right", style="bold")
    _apply(console, healthy, "ModelAvailable")
    _ask(console)


def main() -> None:
    try:
        with Hub(NODE_IP) as hub:
            _play(terminal.console(), hub)
    except LocalClusterError as error:
        sys.exit(f"make demo-real: {error}")


if __name__ == "__main__":
    main()
