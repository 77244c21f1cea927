"""Real llama.cpp behind a key from a Secret, with a client that keeps its connection open."""

import contextlib
import http.client
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from plainserve.api import kinds
from plainserve_localcluster.processes import wait_until
from real_cluster import images
from real_cluster.client import kubectl
from tests.e2e import prometheus
from tests.e2e.test_llamacpp import PATIENCE
from tests.e2e.test_waits_and_hangs import in_engine, llama
from tests.support.manifests import rolling
from tests.support.models import is_ready, uids

KEY = "not-$(A)-$$-secret"


@pytest.fixture(scope="module")
def booster_flags():
    images.load_llama_cpp()
    return []


def check_what_prometheus_sees(namespace, address, folder):
    """The general job is refused, and the monitor with the key shows the queue of one slot."""
    monitor = kubectl("kustomize", prometheus.MONITORING / "engine-with-key")
    keyed = prometheus.job_of(monitor.replace("tiny", "keyed"))
    keyed["authorization"] = {"credentials": KEY}
    model = f'{{namespace="{namespace}", serving="keyed-b", role="leader"}}'
    endless = json.dumps({"prompt": "a", "max_tokens": 100_000, "ignore_eos": True})
    with prometheus.scraping_engines(folder, prometheus.plain_job(), keyed) as query:

        def wait_for(*expressions):
            for expression in expressions:
                wait_until(lambda e=expression: query(e), expression)

        wait_for(
            f'up{{job="plainserve-engines", namespace="{namespace}"}} == 0',
            f"plainserve:waiting_requests:sum{model} == 0",
        )
        with contextlib.ExitStack() as stack:
            for _ in range(3):
                caller = http.client.HTTPConnection(address, 8000)
                stack.callback(caller.close)
                caller.request("POST", "/v1/completions", endless, {"X-Api-Key": KEY})
            wait_for(
                f"plainserve:running_requests:sum{model} == 1",
                f"plainserve:waiting_requests:sum{model} == 2",
                f"plainserve:generated_tokens:rate2m{model}",
            )
        wait_for(f"plainserve:waiting_requests:sum{model} == 0")


def test_the_key_guards_the_engine_and_an_update_drops_no_request(models, tmp_path):
    kubectl(
        "create", "secret", "generic", "api", f"--from-literal=KEY={KEY}", "-n", models.namespace
    )
    surge = rolling(maxSurge=1, maxUnavailable=0)
    manifest = llama("keyed", envFrom=[{"secretRef": {"name": "api"}}], rolloutStrategy=surge)
    manifest["spec"]["backend"]["workers"][0]["config"] |= {"api-key": "$(KEY)", "parallel": 1}
    model = models.create(manifest)
    model.wait_ready(PATIENCE)
    address = models.get(kinds.SERVICE, "keyed")["spec"]["clusterIP"]
    connection = urllib3.HTTPConnectionPool(address, 8000, retries=False, timeout=60)

    def ask(key):
        body, headers = {"prompt": "a", "max_tokens": 1}, {"Authorization": f"Bearer {key}"}
        return connection.request("POST", "/v1/completions", json=body, headers=headers).status

    def is_served():
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            return ask(KEY) == 200

    wait_until(is_served, "an answer through the Service")
    assert ask("$(KEY)") == 401
    in_engine(model, f"test \"$PLAINSERVE_API_KEY\" = '{KEY}'")
    in_engine(model, "test ! -e /var/run/secrets/kubernetes.io/serviceaccount/token")
    check_what_prometheus_sees(models.namespace, address, tmp_path)

    old, done = set(uids(model.pods()).values()), threading.Event()

    def keep_asking():
        """Its pauses are long enough for the gauges to read zero, and keep the connection."""
        statuses = set()
        while not done.wait(0.2):
            statuses.add(ask(KEY))
        return statuses

    def replaced(pods):
        return pods and all(map(is_ready, pods.values())) and not old & set(uids(pods).values())

    with ThreadPoolExecutor() as pool:
        client = pool.submit(keep_asking)
        try:
            model.set("backend/workers/0/config/ctx-size", 1024)
            model.wait_pods(replaced, "the new pod alone", PATIENCE)
        finally:
            done.set()
    assert client.result() == {200}
