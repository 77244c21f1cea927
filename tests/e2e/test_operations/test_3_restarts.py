"""Restarting the services, as they are and with a user's certificate, which stays afterwards."""

import subprocess

import pytest

from real_cluster.client import kubectl
from tests.e2e import installation
from tests.e2e.installation import LISTS, NAMESPACE, PATIENCE, grpcurl
from tests.e2e.prometheus import wait_settled
from tests.e2e.stand_in_images import ENGINE
from tests.e2e.test_operations.fleet import CAUSE, crashing, runs
from tests.support.manifests import booster
from tests.support.models import uid


def test_restarting_all_three_restarts_no_models_pod(fleet, prometheus):
    assert "Traceback" not in installation.logs()
    before = runs(fleet.healthy), runs(fleet.loading), fleet.healthy.get()
    ours, since = set(map(uid, installation.objects("pods"))), fleet.failing.get()

    kubectl("rollout", "restart", "deployment", "-n", NAMESPACE)
    installation.wait_rolled_out()
    wait_settled(prometheus)
    # The new leaders have been through every model once they have dealt with a later one.
    later = fleet.models.create(booster("later", {"image": ENGINE}))
    later.wait_ready(PATIENCE)

    assert not ours & set(map(uid, installation.objects("pods")))
    assert (runs(fleet.healthy), runs(fleet.loading), fleet.healthy.get()) == before
    assert len(fleet.failing.shown(since)) == 1

    # Scaling down needs the permissions that creating did not.
    later.set("backend/replicas", 0)
    later.wait_pods(0)
    later.delete()


def test_with_a_users_certificate_the_streams_work_and_plain_text_does_not(
    fleet, prometheus, tmp_path
):
    authority = installation.create_tls_secret(tmp_path)
    installation.install("tls")
    wait_settled(prometheus)
    model = fleet.models.create(crashing("encrypted"))
    model.wait_reason("ContainerCrashed", CAUSE, PATIENCE)
    model.delete()

    for service, method in LISTS.items():
        options = ["-cacert", authority, "-authority", installation.host(service)]
        assert CAUSE in str(grpcurl(service, method, {}, options))
    with pytest.raises(subprocess.CalledProcessError):
        grpcurl("booster", LISTS["booster"], {}, ["-plaintext", "-connect-timeout=2"])
