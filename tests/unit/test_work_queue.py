"""The work queue, the controller that works it off, and the back-off of keys and of writes."""

import asyncio

from plainserve.kube.backoff import Backoff, WriteBackoff
from plainserve.kube.controller import Controller
from plainserve.kube.queue import WorkQueue
from tests.support.pods import at


def test_back_off_doubles_up_to_its_limit():
    backoff = Backoff(10, 300)
    assert [backoff.delay(n) for n in (0, 1, 2, 3, 6, 10**6)] == [0, 10, 20, 40, 300, 300]


async def test_duplicate_keys_collapse_and_keep_their_order():
    queue = WorkQueue()
    for key in "abab":
        queue.add(key)
    assert [await queue.take(), await queue.take(), len(queue)] == ["a", "b", 0]


async def test_a_key_has_one_worker_and_runs_again_if_added_meanwhile():
    queue = WorkQueue()
    queue.add("a")
    await queue.take()
    queue.add("a")
    queue.add("b")
    assert await queue.take() == "b"
    queue.done("a")
    assert await queue.take() == "a"


async def test_a_failing_key_backs_off_alone_until_it_succeeds():
    asked = []

    class Recorded(Backoff):
        def jittered(self, failures):
            asked.append(failures)
            return 0

    queue = WorkQueue(Recorded(0, 0))
    for key, succeeds in [
        ("a", False),
        ("a", False),
        ("a", True),
        ("b", False),
        ("b", True),
        ("a", False),
    ]:
        queue.add(key)
        assert await queue.take() == key
        queue.done(key) if succeeds else queue.failed(key)
    assert asked == [1, 2, 1, 1]
    assert await queue.take() == "a"


async def test_one_bad_object_stops_no_other_and_is_retried():
    calls, finished = [], asyncio.Event()

    async def reconcile(key):
        calls.append(key[1])
        if calls.count("bad") == 3:
            finished.set()
        elif key[1] == "bad":
            raise ValueError

    running = asyncio.create_task(Controller("test").run(reconcile, [("", "bad"), ("", "good")]))
    await finished.wait()
    running.cancel()
    assert calls == ["bad", "good", "bad", "bad"]


async def test_lanes_take_turns_and_a_full_one_waits():
    queue = WorkQueue(lane_of=lambda key: key[0], most_per_lane=2)
    for key in ("a1", "a2", "a3", "b1", "b2"):
        queue.add(key)
    assert [await queue.take() for _ in range(4)] == ["a1", "b1", "a2", "b2"]
    queue.add("c1")
    assert await queue.take() == "c1"
    queue.done("a1")
    assert await queue.take() == "a3"


def tries(limiter, seconds, error=""):
    """The moments at which a write that is always needed goes out."""
    sent = []
    for moment in (tick / 2 for tick in range(seconds * 2)):
        limiter.forget_settled(at(moment))
        if limiter.allows("write", at(moment)):
            limiter.record("write", at(moment), error)
            sent.append(moment)
    return sent


def test_the_delays_double_up_to_their_limit():
    limiter = WriteBackoff()
    assert tries(limiter, 47) == [0, 0.5, 1, 2, 4, 8, 16, 31, 46]
    assert (limiter.persistent_errors(), limiter.allows("another", at(47))) == ({"write": ""}, True)


def test_a_hiccup_is_not_persistent():
    limiter = WriteBackoff()
    tries(limiter, 3, "500")
    assert limiter.persistent_errors() == {}


def test_a_success_ends_a_persistent_error_at_once():
    limiter = WriteBackoff()
    tries(limiter, 5, "500")
    assert limiter.persistent_errors() == {"write": "500"}
    limiter.record("write", at(8))
    assert (limiter.persistent_errors(), limiter.next_look(at(8))) == ({}, None)


def test_a_write_that_has_held_is_forgotten():
    limiter = WriteBackoff()
    tries(limiter, 5)
    limiter.forget_settled(at(10))
    assert (limiter.persistent_errors(), limiter.next_look(at(10))) == ({}, None)
