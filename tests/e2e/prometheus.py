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
DASHBOARD = MONITORING / "grafana/plainserve.json"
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


def reads_engines(expression):
    """The query is about the engines, whose series the recording rules give."""
    return "plainserve:" in expression


def plain_job():
    (job,) = yaml.safe_load((MONITORING / "prometheus/engines.yaml").read_text())["scrape_configs"]
    return job


def job_of(pod_monitor):
    """The scrape job that stands in for what an Operator makes of a PodMonitor's text."""

    def steps(relabelings):
        return [
            {re.sub("([A-Z])", r"_\1", field).lower(): value for field, value in step.items()}
            for step in relabelings
        ]

    monitor = yaml.safe_load(pod_monitor)
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    selector = ",".join(map("=".join, monitor["spec"]["selector"]["matchLabels"].items()))
    meta = "__meta_kubernetes_"
    always = [
        {"action": "drop", "sourceLabels": [f"{meta}pod_phase"], "regex": "Failed|Succeeded"},
        {"action": "replace", "sourceLabels": [f"{meta}namespace"], "targetLabel": "namespace"},
        {"action": "replace", "sourceLabels": [f"{meta}pod_name"], "targetLabel": "pod"},
    ]
    return {
        "job_name": f"podMonitor/{monitor['metadata']['name']}",
        "metrics_path": endpoint["path"],
        "kubernetes_sd_configs": [
            {"role": "pod", "selectors": [{"role": "pod", "label": selector}]}
        ],
        "relabel_configs": steps([*always, *endpoint["relabelings"]]),
        "metric_relabel_configs": steps(endpoint["metricRelabelings"]),
    }


@contextlib.contextmanager
def scraping_engines(folder, *jobs):
    """Runs a Prometheus with the rules and these jobs, or else that of the engines' PodMonitor.

    Yields a function that gives a query's series, which are none until Prometheus is up.
    """
    jobs = jobs or [job_of((MONITORING / "engines/pod-monitor.yaml").read_text())]
    for job in jobs:
        job["scrape_interval"] = "1s"
        for discovery in job.get("kubernetes_sd_configs", ()):
            discovery["kubeconfig_file"] = os.environ["KUBECONFIG"]
    config = {
        "global": {"evaluation_interval": "1s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": list(jobs),
    }
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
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
