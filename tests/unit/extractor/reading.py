"""Reads a given log and given Events with the extractor's readers.

A stand-in takes the client's place, for the times and orders that a cluster test cannot arrange.
tests/cluster/extractor/ reads through a real API server.
"""

import asyncio
import contextlib
import dataclasses

import msgspec

from plainserve_extractor.controller.public import EvidenceRequest, read_evidence, read_progress
from plainserve_extractor.public import Readings, Thresholds, classify, step_of
from tests.support.pods import at, container, pod, running

STARTING_POD = pod(container(running(0)))


class Client:
    def __init__(self, log, events):
        self._log, self._events = log, events

    async def request(self, _method, _path, _query):
        return msgspec.json.encode({"metadata": {"resourceVersion": "1"}, "items": self._events})

    @contextlib.asynccontextmanager
    async def stream(self, _method, _path, _query):
        body = asyncio.StreamReader()
        body.feed_data(self._log.encode())
        body.feed_eof()
        yield body


def event(time, reason, message="", kind="Normal"):
    return {
        "metadata": {"name": "event"},
        "type": kind,
        "reason": reason,
        "message": message,
        "lastTimestamp": time,
    }


def follow(state, now, history=None):
    return classify(history, state, now, Thresholds())


def with_reading(state, history, log="", events=()):
    """The classification with what the log and the Events add, or None."""
    request = EvidenceRequest(state, history.classification)
    return asyncio.run(read_evidence(Client(log, events), request)).better


def step(state):
    return step_of(state, follow(state, at(0)))


def readings(log="", events=(), known=None, state=STARTING_POD):
    """What is known of a starting pod after one more read."""
    client = Client(log, events)
    return asyncio.run(read_progress(client, state, step(state), known or Readings()))


def log_after_each(stretches):
    """What is known of a starting pod's log before any stretch of it is read, and after each."""

    async def read_all():
        states, starting = [Readings()], step(STARTING_POD)
        for log in stretches:
            states.append(await read_progress(Client(log, ()), STARTING_POD, starting, states[-1]))
        return [state.log for state in states]

    return asyncio.run(read_all())


def probe_fails(state, log, error, seconds):
    """The readings `seconds` after the engine wrote `log`, with a probe that has just failed."""
    listening = readings(f"{at(0).isoformat()} {log}\n", state=state)
    events = [event(at(seconds), "Unhealthy", error, "Warning")] if error else []
    return dataclasses.replace(readings("", events, listening, state), read_at=at(seconds))
