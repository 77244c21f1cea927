"""Many pods change at once. What is merged or put off must still be right in the end."""

import asyncio

import pytest
from msgspec.structs import replace

from plainserve.api import kinds
from plainserve.api.meta import Object
from plainserve.failure import Failure
from plainserve.kube.client import Client
from plainserve.kube.connection import Connection
from plainserve.kube.pacing import BurstDetector
from plainserve.service.events import EventRecorder
from plainserve_serving.controller.budgets import BudgetKeeper
from plainserve_serving.controller.caches import Caches
from tests.support.crashes import crash
from tests.support.manifests import booster, serving, worker
from tests.support.models import new_namespace
from tests.support.simulation import OWNER, World

SHAPES = {"groups": (40, 1), "replicas": (1, 40)}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_counts_are_exact_after_a_storm_and_a_bystander_is_shown(stack, shape):
    groups, replicas = SHAPES[shape]
    model = stack.create(booster(shape, worker("manual", replicas=replicas), replicas=groups))
    bystander = stack.create(booster(f"beside-{shape}", worker("manual")))
    pods = list(model.wait_pods(40).values())
    for pod in pods:
        stack.play_all(pod, "healthy")
    model.wait_ready()

    for pod in pods[:30]:
        crash(stack.cluster, pod)
    crash(stack.cluster, bystander.wait_pod())
    bystander.wait_reason("ContainerCrashed")

    def counts(obj):
        status = obj["status"]
        copies, leaders = status["modelStatus"]["copies"], status["components"]["leader"]
        return copies["failedCopies"], leaders["readyReplicas"], status["modelStatus"]["available"]

    for kind in (model, model.serving):
        kind.wait(lambda obj: counts(obj) == (min(groups, 30), 10, True), "the counts")
    for pod in pods[:30]:
        stack.play_all(pod, "healthy")
    model.wait_ready()
    model.delete()


@pytest.fixture
async def client(plane, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    connection = await Connection.open("test")
    yield Client(connection)
    await connection.close()


async def test_in_a_storm_a_budget_is_written_only_to_protect_more(plane, client):
    """The keeper runs here, on a clock that stands still, so the storm lasts until we end it."""
    world, seconds = World(serving("m", replicas=12, recoveryPolicy="None")), 0
    world.converge()
    namespace = new_namespace(plane.cluster)
    owner = Object(replace(OWNER.metadata, namespace=namespace))
    bursts, caches = BurstDetector(lambda: seconds), Caches(client, namespace)
    for pod in world.pods.values():
        caches.pods.store.observe(replace(pod, metadata=replace(pod.metadata, namespace=namespace)))
    events = EventRecorder(client, bursts, kinds.MODEL_SERVING, "test")
    # A ClusterRole owns the budget, or the garbage collector would take it for an orphan.
    keeper = BudgetKeeper(client, caches, namespace, events, bursts, "view")

    async def plan():
        decided = world.step()
        keeper.note_plan(owner, decided.layout, decided.context)
        await asyncio.sleep(0.05)  # lets the keeper see each plan by itself

    async def writes_until(least):
        while True:
            budget = await client.get(kinds.DISRUPTION_BUDGET, namespace, "m-groups")
            if budget and budget.decode_spec()["minAvailable"] == least:
                return budget.metadata.generation
            await asyncio.sleep(0.05)

    async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
        running = tasks.create_task(keeper.run())
        bursts.record_activity()
        await plan()
        assert await writes_until(11) == 1
        for slot, pod in sorted(world.pods.items())[:10]:
            world.crash(slot)
            world.failures[slot] = Failure("ContainerCrashed", "", pod.name, pod_uid=pod.uid)
            await plan()
        seconds += 1
        assert await writes_until(1) == 2

        bursts.record_activity()
        world.failures.clear()
        world.tend()
        await plan()
        assert await writes_until(11) == 3
        running.cancel()
