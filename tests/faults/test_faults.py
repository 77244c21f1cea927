"""`make faults`: seeded rounds of faults on a fleet that is failing and recovering."""

import contextlib
import os
import random

import pytest

from plainserve import crds
from plainserve_localcluster import binaries
from plainserve_localcluster.control_plane import ControlPlane
from tests.faults.cluster_faults import ClusterFaults
from tests.faults.deployment import Deployment
from tests.faults.fleet import Fleet
from tests.faults.service_faults import TAKEOVER_LIMITS, ServiceFaults
from tests.faults.updates import DEFAULTS, IN_PLACE, SURGE, Updates
from tests.support.bad_flag import BadFlagKubelet
from tests.support.models import new_namespace
from tests.support.stack import Kubelet, Stack

ROUNDS = int(os.environ.get("ROUNDS", "100"))
SEED = int(os.environ.get("SEED", "1"))
STRATEGIES = (DEFAULTS, DEFAULTS, IN_PLACE)


def schedule(faults, chance):
    """Every fault comes once before any comes again, so a short run still has them all."""
    while True:
        yield from chance.sample(faults, len(faults))


@contextlib.contextmanager
def played_namespace(plane):
    namespace = new_namespace(plane.cluster)
    with Kubelet(plane.cluster, namespace) as kubelet, BadFlagKubelet(plane.cluster, namespace):
        stack = Stack(plane, namespace, None, kubelet)
        yield stack
        stack.close()


@pytest.mark.timeout(120 + 90 * ROUNDS)
def test_every_status_is_true_after_each_fault(tmp_path):
    chance = random.Random(SEED)
    with (
        ControlPlane(
            binaries.install(),
            tmp_path,
            crds.definitions(),
            controller_flags=["--controllers=disruption"],
        ) as plane,
        Deployment(plane, tmp_path) as deployment,
    ):
        deployment.start()
        with played_namespace(plane) as stack, played_namespace(plane) as restored:
            fleet, faults = Fleet(stack, chance), ServiceFaults(deployment, chance)
            in_cluster, updates, backups = ClusterFaults(stack, fleet, chance), Updates(stack), []
            every = faults.all() + in_cluster.all()
            for number, fault in zip(range(1, ROUNDS + 1), schedule(every, chance), strict=False):
                print(f"round {number}: {fault.__name__.replace('_', ' ')}", flush=True)
                fleet.begin_round()
                # Any other update would give up a pod, and so make room in the quota.
                has_quota = fault == in_cluster.tighten_a_quota
                updates.begin_round(SURGE if has_quota else STRATEGIES[number % len(STRATEGIES)])
                fleet.churn()
                with fault():
                    updates.start()
                    for backup in backups:
                        backup.restore(restored)
                    fleet.start_a_download()
                    fleet.end_a_worker()
                    fleet.delete_a_budget()
                    fleet.churn()
                deployment.wait_streams()
                fleet.check_round()
                for backup in backups:
                    backup.check()
                backups = updates.check_round(may_skip_trials=has_quota)
    for replica in deployment.all():
        assert "Traceback" not in replica.log.read_text(), replica.log
    takeovers = {name: seconds for name, seconds in faults.takeovers.items() if seconds}
    for name, seconds in takeovers.items():
        print(f"{len(seconds)} takeovers on {name}: {min(seconds):.1f} to {max(seconds):.1f} s")
    assert [
        name for name, seconds in takeovers.items() if max(seconds) > TAKEOVER_LIMITS[name]
    ] == []
