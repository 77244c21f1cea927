"""A Prometheus that scrapes the engines, set up from their PodMonitor without an Operator."""

import contextlib
import os
import re
import shutil

import urllib3
import yaml

from plainserve_localcluster.processes import Process, free_port
from tests.e2e.prometheus import MONITORING


def _job():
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
def scraping(folder):
    """Yields a function that gives a query's series, which are none until Prometheus is up."""
    (folder / "prometheus.yaml").write_text(yaml.safe_dump({"scrape_configs": [_job()]}))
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
