"""What a user does with the real cluster: kubectl, and requests to a model."""

import json
import os
import subprocess
import urllib.request
from pathlib import Path

from plainserve.api.meta import Json
from plainserve_localcluster.processes import LocalClusterError

REPO = Path(__file__).resolve().parents[2]
# The node's address in the cluster's own network namespace, at which pods reach this process.
NODE_IP = "10.99.0.1"
QUESTION = "What is the capital of France?"


def kubectl(*arguments: object, stdin: str | None = None) -> str:
    command = ["kubectl", *map(str, arguments)]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if result.returncode:
        raise LocalClusterError(result.stderr.strip())
    return result.stdout


def model_folder(weight_format: str) -> Path:
    """SmolLM2 as `safetensors` or as `gguf`."""
    return Path(os.environ["MODEL_DIR"]) / weight_format


def chat(namespace: str, name: str, question: str = QUESTION, **options: object) -> Json:
    """Asks a ModelBooster through its Service."""
    service = json.loads(kubectl("get", "service", name, "-n", namespace, "-o", "json"))["spec"]
    url = f"http://{service['clusterIP']}:{service['ports'][0]['port']}/v1/chat/completions"
    messages = [{"role": "user", "content": question}]
    body = {"model": name, "messages": messages, "temperature": 0, "max_tokens": 32} | options
    headers = {"Content-Type": "application/json"}
    with urllib.request.urlopen(
        urllib.request.Request(url, json.dumps(body).encode(), headers), timeout=300
    ) as response:
        answer: Json = json.load(response)
    return answer


def text_of(answer: Json) -> str:
    return str(answer["choices"][0]["message"]["content"])
