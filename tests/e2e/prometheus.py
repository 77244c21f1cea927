"""A real Prometheus in a pod, with the scrape configuration, role and alerts of deploy/."""

import urllib3
import yaml

from plainserve_localcluster.processes import wait_until
from tests.e2e import tool_pods
from tests.e2e.conftest import apply, kubectl
from tests.support.upstream import REPO

MONITORING = REPO / "deploy/monitoring"
ALERTS = MONITORING / "prometheus/alerts.yaml"
# The account that deploy/monitoring/prometheus/rbac.yaml binds.
NAMESPACE, ACCOUNT = "monitoring", "prometheus"


class Prometheus:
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
        address = tool_pods.start(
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
