"""Real Prometheus servers: one that scrapes the services, and one that scrapes the engines."""

import contextlib
import os
import re
import shutil

import urllib3
import yaml

from plainserve_localcluster.processes import Process, free_port, wait_until
from real_cluster.client import kubectl
from tests.e2e import installation
from tests.e2e.conftest import apply
from tests.support.upstream import REPO

MONITORING = REPO / "deploy/monitoring"
ALERTS = MONITORING / "prometheus/alerts.yaml"
# The account that deploy/monitoring/prometheus/rbac.yaml binds.
NAMESPACE, ACCOUNT = "monitoring", "prometheus"


class Prometheus:
    """It runs in a pod, with the scrape configuration, role and alerts of deploy/."""

    def __init__(self):
        config = yaml.safe_load((MONITORING / "prometheus/prometheus.yaml").read_text())
        config["global"] = {"scrape_interval": "3s", "evaluation_interval": "3s"}
        kubectl("create", "namespace", NAMESPACE)
        kubectl("create", "serviceaccount", ACCOUNT, "-n", NAMESPACE)
        kubectl("apply", "-f", MONITORING / "prometheus/rbac.yaml")
        apply(
            {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": "config", "namespace": NAMESPACE},
                "data": {
                    "prometheus.yaml": yaml.safe_dump(config),
                    ALERTS.name: ALERTS.read_text(),
                },
            }
        )
        address = installation.start_tool_pod(
            NAMESPACE,
            "prometheus",
            ["prometheus", "--config.file=/config/prometheus.yaml", "--storage.tsdb.path=/data"],
            [{"name": "config", "configMap": {"name": "config"}}, {"name": "data", "emptyDir": {}}],
            serviceAccountName=ACCOUNT,
        )
        self._url = f"http://{address}:9090"
        wait_until(self._is_ready, "Prometheus to start")

    def _is_ready(self):
        try:
            return urllib3.request("GET", f"{self._url}/-/ready", retries=False).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def get(self, path, **fields):
        response = urllib3.request("GET", f"{self._url}/api/v1/{path}", fields=fields, timeout=30)
        assert response.status == 200, (fields, response.data)
        return response.json()["data"]

    def query(self, expression):
        return self.get("query", query=expression)["result"]

    def values(self, expression, label):
        return {s["metric"][label]: float(s["value"][1]) for s in self.query(expression)}

    def firing(self):
        return [alert for alert in self.get("alerts")["alerts"] if alert["state"] == "firing"]

    def stop(self):
        kubectl("delete", "namespace", NAMESPACE, "--wait=false")


def wait_settled(prometheus):
    """Prometheus scrapes the present pods, and sees one leader each and both streams."""
    pods = {pod["metadata"]["name"]: 1 for pod in installation.objects("pods")}
    streams = """plainserve_stream_connected{component="serving"}
        and on (pod) plainserve_leader == 1"""
    received = """plainserve_stream_connected{component="booster"} > 0
        and on (pod) plainserve_leader == 1"""
    for expression, label, expected in [
        ('up{job="plainserve"}', "pod", pods),
        ("sum by (component) (plainserve_leader)", "component", {"serving": 1, "booster": 1}),
        (streams, "stream", {"failures": 1, "summaries": 1}),
        (f"count by (stream) ({received})", "stream", {"summaries": 1}),
    ]:
        wait_until(
            lambda e=expression, k=label, v=expected: prometheus.values(e, k) == v,
            f"{expression} to be {expected}",
        )


def _engines_job():
    monitor = yaml.safe_load((MONITORING / "engines/pod-monitor.yaml").read_text())["spec"]
    (endpoint,) = monitor["podMetricsEndpoints"]
    selector = ",".join(map("=".join, monitor["selector"]["matchLabels"].items()))
    discovery = {"role": "pod", "selectors": [{"role": "pod", "label": selector}]}
    always = {"sourceLabels": ["__meta_kubernetes_namespace"], "targetLabel": "namespace"}
    return {
        "job_name": "replaced",
        "scrape_interval": "1s",
        "metrics_path": endpoint["path"],
        "kubernetes_sd_configs": [discovery | {"kubeconfig_file": os.environ["KUBECONFIG"]}],
        "relabel_configs": [
            {re.sub("([A-Z])", r"_\1", field).lower(): value for field, value in step.items()}
            for step in (always, *endpoint["relabelings"])
        ],
    }


@contextlib.contextmanager
def scraping_engines(folder):
    """Runs a Prometheus that is set up from the engines' PodMonitor, without an Operator.

    Yields a function that gives a query's series, which are none until Prometheus is up.
    """
    (folder / "prometheus.yaml").write_text(yaml.safe_dump({"scrape_configs": [_engines_job()]}))
    address = f"127.0.0.1:{free_port()}"
    flags = [
        f"--config.file={folder / 'prometheus.yaml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address={address}",
    ]

    def query(expression):
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            url = f"http://{address}/api/v1/query"
            response = urllib3.request("GET", url, fields={"query": expression}, retries=False)
            if response.status != 503:
                return response.json()["data"]["result"]
        return []

    process = Process([shutil.which("prometheus"), *flags], folder / "prometheus.log")
    process.start()
    try:
        yield query
    finally:
        process.stop()
