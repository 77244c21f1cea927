"""One installation, with its models and its Prometheus, for all the tests of this folder."""

from types import SimpleNamespace

import pytest

from real_cluster.client import kubectl
from real_cluster.images import load_plainserve
from tests.e2e import installation
from tests.e2e.prometheus import Prometheus
from tests.e2e.stand_in_images import ENGINE
from tests.e2e.test_operations.fleet import crashes_once, crashing, never_ready
from tests.support.manifests import booster
from tests.support.models import Models, new_namespace


@pytest.fixture(scope="package")
def installed(cluster):
    load_plainserve()
    try:
        installation.install("plain")
        yield
    finally:
        installation.uninstall("plain")


@pytest.fixture(scope="package")
def fleet(cluster, installed):
    models = Models(cluster, new_namespace(cluster))
    yield SimpleNamespace(
        models=models,
        namespace=models.namespace,
        failing=models.create(crashing("failing")),
        healthy=models.create(booster("healthy", {"image": ENGINE, "pods": 2})),
        loading=models.create(never_ready("loading")),
        recovered=models.create(crashes_once("recovered")),
        gated=models.create(never_ready("gated", schedulingGates=[{"name": "example.com/quota"}])),
    )
    kubectl("delete", "modelboosters,modelservings", "--all", "-n", models.namespace)
    models.close()


@pytest.fixture(scope="package")
def prometheus(installed):
    running = Prometheus()
    yield running
    running.stop()
