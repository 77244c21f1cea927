"""What waits in a storm, and what does not."""

import asyncio

import pytest

from plainserve.kube.pacing import PATIENCE_SECONDS, BurstDetector, PacedQueue, Urgency


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def bursts():
    return BurstDetector(Clock())


def storm(bursts, seconds):
    for _ in range(seconds * 20):
        bursts.clock.now += 0.05
        bursts.record_activity()


async def test_keys_go_by_urgency_and_then_in_order(bursts):
    queue = PacedQueue(bursts)
    queue.add("a", Urgency.LATER)
    queue.add("b", Urgency.LATER)
    queue.add("c", Urgency.SOON)
    queue.add("d", Urgency.NOW)
    queue.add("a", Urgency.LATER)
    queue.add("c", Urgency.LATER)
    queue.add("e", Urgency.LATER)
    queue.add("e", Urgency.NOW)
    queue.add("gone", Urgency.NOW)
    queue.discard("gone")
    assert [await queue.take() for _ in range(5)] == ["d", "e", "c", "a", "b"]


async def is_held(taking):
    """The detector's clock stands still, so only what does not wait for it can end."""
    done, _ = await asyncio.wait([taking], timeout=0.05)
    return not done


@pytest.mark.parametrize("urgency", [Urgency.SOON, Urgency.LATER])
@pytest.mark.parametrize("pauses", [True, False])
async def test_what_can_wait_does_until_a_pause_or_the_end_of_its_patience(bursts, urgency, pauses):
    queue = PacedQueue(bursts)
    bursts.record_activity()
    queue.add("a", urgency)
    taking = asyncio.create_task(queue.take())
    assert await is_held(taking)
    if pauses:
        bursts.clock.now += 1
    else:
        storm(bursts, PATIENCE_SECONDS + 1)
    assert await taking == "a"


@pytest.mark.parametrize(
    ("burst", "pause", "held"),
    [(0, 0.05, True), (0, 0.11, False), (3, 0.4, True), (3, 0.6, False)],
)
async def test_a_long_burst_needs_a_longer_pause(bursts, burst, pause, held):
    queue = PacedQueue(bursts)
    bursts.record_activity()
    storm(bursts, burst)
    bursts.clock.now += pause
    queue.add("a", Urgency.SOON)
    taking = asyncio.create_task(queue.take())
    assert await is_held(taking) is held
    taking.cancel()


async def test_an_urgent_key_passes_one_that_waits(bursts):
    queue = PacedQueue(bursts)
    bursts.record_activity()
    queue.add("patient", Urgency.LATER)
    first, second = (asyncio.create_task(queue.take()) for _ in range(2))
    assert await is_held(first)
    queue.add("urgent", Urgency.NOW)
    assert (await first, await is_held(second)) == ("urgent", True)
    bursts.clock.now += 1
    assert await second == "patient"
