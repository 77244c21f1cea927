"""The examples for KEDA and gateways, and the engines' PodMonitor, fit the models that we run."""

import re
import subprocess

import pytest
import yaml

from plainserve.api import labels
from plainserve_localcluster.control_plane import ControlPlane
from plainserve_localcluster.services import script
from tests.support.conversion import EXAMPLES
from tests.support.stack import kubectl
from tests.support.upstream import REPO, upstream_crds

INTEGRATIONS = EXAMPLES / "integrations"


def spec(file):
    return yaml.safe_load(file.read_text())["spec"]


@pytest.fixture(scope="module")
def pods():
    """Those of several examples, by name."""
    files = ("small-model", "cpu-only", "sglang", "multi-node", "prefill-decode")
    manifests = "\n---\n".join((EXAMPLES / f"{name}.yaml").read_text() for name in files)
    text = subprocess.check_output(
        [script("plainserve"), "render", "-"], input=manifests, text=True
    )
    rendered = yaml.load_all(text, yaml.CSafeLoader)
    return {each["metadata"]["name"]: each for each in rendered if each["kind"] == "Pod"}


def selected(pods, selector):
    wanted = selector["matchLabels"].items()
    return {name: pod for name, pod in pods.items() if wanted <= pod["metadata"]["labels"].items()}


def ports(pod):
    containers = pod["spec"]["containers"]
    return [(c["name"], port["containerPort"]) for c in containers for port in c.get("ports", ())]


def test_their_own_crds_accept_the_examples(programs, tmp_path):
    with ControlPlane(programs, tmp_path, upstream_crds("keda", "inference")) as plane:
        result = kubectl(plane, "create", "--validate=strict", "-f", INTEGRATIONS)
    assert (result.stderr, result.stdout.count("created")) == ("", 2)


def test_keda_scales_an_example():
    model = yaml.safe_load((EXAMPLES / "cpu-only.yaml").read_text())
    target = {field: model[field] for field in ("apiVersion", "kind")} | model["metadata"]
    assert spec(INTEGRATIONS / "keda.yaml")["scaleTargetRef"] == target


def test_the_pool_reaches_its_models_engine_and_no_other(pods):
    pool = spec(INTEGRATIONS / "inference-pool.yaml")
    reached = {name: ports(pod) for name, pod in selected(pods, pool["selector"]).items()}
    assert reached == {"small-default-0-leader-0-0": [("engine", pool["targetPorts"][0]["number"])]}


def test_the_pod_monitor_finds_one_port_on_every_entry_pod(pods):
    monitor = spec(REPO / "deploy/monitoring/engines/pod-monitor.yaml")
    kept = re.compile(monitor["podMetricsEndpoints"][0]["relabelings"][0]["regex"])
    targets = [
        name
        for name, pod in selected(pods, monitor["selector"]).items()
        for container, port in ports(pod)
        if kept.fullmatch(f"{container};{port}")
    ]
    assert targets == [n for n, pod in pods.items() if labels.ENTRY in pod["metadata"]["labels"]]
    assert len(pods) > len(targets) > 5
