"""What a broadcaster sends to its subscribers, and how it treats a slow one."""

import pytest

from plainserve.service import broadcaster
from plainserve.service.broadcaster import Broadcaster, TooSlowError


async def test_it_sends_bounded_chunks_then_a_marker_then_the_latest_per_key():
    source = Broadcaster()
    for number in range(broadcaster.CHUNK_SIZE + 1):
        source.publish(number, number)
    chunks = source.subscribe()
    first = await anext(chunks)
    for value in ("one", "two"):
        source.publish("changing", value)
    source.publish("short-lived", "standing")
    source.remove("short-lived", "its last failure")
    rest = [await anext(chunks) for _ in range(3)]
    assert len(first.values) == broadcaster.CHUNK_SIZE
    assert rest == [
        ([broadcaster.CHUNK_SIZE], False),
        ([], True),
        (["two", "its last failure"], False),
    ]


async def test_a_stuck_subscriber_is_cut_off_before_its_backlog_grows_without_bound():
    source = Broadcaster()
    chunks = source.subscribe()
    await anext(chunks)
    for number in range(broadcaster.MAX_REMOVED_BACKLOG + 2):
        source.remove(number, "gone")
    with pytest.raises(TooSlowError):
        await anext(chunks)
