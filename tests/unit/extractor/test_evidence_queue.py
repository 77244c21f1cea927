"""When logs are read. The tracker, the queue and the reader are real, and the server is not."""

import asyncio
import contextlib
from datetime import timedelta

import msgspec
import pytest

from plainserve.api import labels
from plainserve.api.meta import ObjectMeta
from plainserve_extractor.controller.tracker import Tracker
from plainserve_extractor.public import Thresholds
from tests.unit.extractor.test_evidence import END, crashed

OOM = "torch.OutOfMemoryError: CUDA out of memory."


class Logs:
    """Stands in for the client. Each read of a current log waits until the test answers it."""

    def __init__(self):
        self._reads = asyncio.Queue()

    async def next_read(self):
        """The pod's name, and a future for its log."""
        return await asyncio.wait_for(self._reads.get(), 30)

    @contextlib.asynccontextmanager
    async def stream(self, _method, path, query):
        body = asyncio.StreamReader()
        if query["previous"] == "false":
            answer = asyncio.get_running_loop().create_future()
            self._reads.put_nowait((path.split("/")[-2], answer))
            body.feed_data((await answer).encode())
        body.feed_eof()
        yield body


@pytest.fixture
def logs():
    return Logs()


@pytest.fixture
async def tracker(logs):
    tracker = Tracker(Thresholds(), logs)
    reading = asyncio.create_task(tracker.evidence_queue.run())
    yield tracker
    reading.cancel()


async def test_the_reason_is_published_before_anything_is_read(tracker):
    tracker.on_pod(None, crashed(1))
    (failure,) = tracker.failures()
    assert (failure.reason, failure.evidence_pending) == ("ContainerCrashed", True)


async def test_a_run_that_ends_while_the_one_before_is_read_is_read_too(tracker, logs):
    tracker.on_pod(None, crashed(1))
    _, first = await logs.next_read()
    tracker.on_pod(None, crashed(1, finished=END + timedelta(seconds=1)))
    first.set_result("")
    _, second = await logs.next_read()
    second.set_result(OOM)
    async with asyncio.timeout(30):
        while [failure.cause for failure in tracker.failures()] != ["GpuOutOfMemory"]:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def test_unexplained_failures_are_read_first_but_starve_nothing(tracker, logs):
    storm = ["a-10", "a-2", "a-3", *(f"a-{number}" for number in range(20, 40))]
    for name, message in [("told-0", OOM), *((name, "") for name in [*storm, "b-0"])]:
        metadata = ObjectMeta(name, uid=name, labels={labels.SERVING_NAME: name.split("-")[0]})
        tracker.on_pod(None, msgspec.structs.replace(crashed(1, message), metadata=metadata))
    order = []
    while len(order) < 12:
        name, answer = await logs.next_read()
        order.append(name)
        answer.set_result("")

    # The status shows a model's lowest ordinal, so that is read first.
    assert [name for name in order if name in storm][:3] == ["a-2", "a-3", "a-10"]
    assert order.index("b-0") < order.index("a-3"), "models take turns"
    assert order.index("b-0") < order.index("told-0"), "a known cause waits, but not for ever"
