"""Edits are as safe when the serving controller is killed at each of their steps."""

import signal
from collections import defaultdict

import pytest

from plainserve.api import labels
from plainserve_localcluster.processes import wait_until
from real_cluster import images
from tests.e2e import edits
from tests.e2e.edits import ENTRY_AND_WORKER, ONE_POD, TWO_ENGINES, EditedModel


@pytest.fixture(scope="module")
def booster_flags():
    images.load_llama_cpp()
    images.load_plainserve()
    return [f"--helper-image={images.PLAINSERVE}"]


def steps_of(edited):
    """What the model is in the midst of, as pairs of its spec's generation and a step."""
    serving, pods = (
        {e["object"]["metadata"]["name"]: e for e in edited.models.history[kind].events}.values()
        for kind in ("ModelServing", "Pod")
    )
    leaving = [
        event["object"]["metadata"]
        for event in pods
        if event["type"] != "DELETED" and "deletionTimestamp" in event["object"]["metadata"]
    ]
    steps = set()
    for status in (event["object"].get("status", {}) for event in serving):
        shown = status.get("modelStatus", {})
        names = {"Rollback" if "rollback" in shown else shown.get("update", {}).get("step")}
        if any(pod["labels"].get(labels.REVISION) == edited.revision for pod in leaving):
            names.add("Drain")
        steps |= {(status.get("observedGeneration"), name) for name in names if name}
    return steps


@pytest.fixture(scope="module")
def walks(request, cluster, services, tmp_path_factory):
    """The futures of the walks, which have all ended, each with the steps that had a kill."""
    running, killed = [], defaultdict(set)

    def walk(shape, room):
        with EditedModel(cluster, hub, shape, room=room) as edited:
            running.append(edited)
            edited.stops(edits.WRONG_REPOSITORY)
            edited.takes(edits.FLAG)
            edited.rolls_back(edits.LITTLE_MEMORY)
        return edited, {step for _, step in killed[edited]}

    def kill_at_new_steps():
        """In this thread, since a service ends with the thread that has started it."""
        now = {edited: steps_of(edited) for edited in list(running)}
        if any(steps - killed[edited] for edited, steps in now.items()):
            services.serving.stop(signal.SIGKILL)
            for edited, steps in now.items():
                killed[edited] |= steps
            services.serving.start()
        return all(future.done() for future in futures.values())

    with (
        edits.sources(tmp_path_factory.mktemp("repository")) as hub,
        edits.side_by_side(request, walk) as futures,
    ):
        wait_until(kill_at_new_steps, "the edits to end", 3 * edits.PATIENCE)
    return futures


@pytest.mark.exhaustive
@pytest.mark.parametrize("room", [True, False], ids=["with-room", "without-room"])
@pytest.mark.parametrize("shape", [ONE_POD, TWO_ENGINES, ENTRY_AND_WORKER])
def test_a_kill_at_each_step_changes_no_outcome(request, walks, shape, room):
    edited, steps = walks[request.node.name].result()
    print(f"{sum(map(bool, edited.caller.outcomes))} of {len(edited.caller.outcomes)} failed")
    assert steps >= {"Trial", "Surge" if room else "InPlace", "Drain", "Rollback"}
    assert len(edited.caller.outcomes) > 60
