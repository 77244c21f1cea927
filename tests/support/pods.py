"""Pods as values, for tests of the pure code."""

import copy
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from plainserve.api.pod import Pod

RECORDINGS = Path(__file__).resolve().parents[1] / "recordings"
T0 = datetime(2026, 1, 1, tzinfo=UTC)


def at(seconds):
    return T0 + timedelta(seconds=seconds)


def stamp(seconds):
    return at(seconds).strftime("%Y-%m-%dT%H:%M:%SZ")


def recording(name):
    """Each event's time and pod."""
    events = map(json.loads, (RECORDINGS / f"{name}.jsonl").read_text().splitlines())
    return [(datetime.fromisoformat(e["at"]), msgspec.convert(e["object"], Pod)) for e in events]


def running(since):
    return {"running": {"startedAt": stamp(since)}}


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def exited(when, code=1, reason="Error", message=""):
    return {
        "terminated": {
            "exitCode": code,
            "reason": reason,
            "message": message,
            "finishedAt": stamp(when),
        }
    }


def container(state, last=None, *, name="engine", restarts=0, ready=False):
    return {
        "name": name,
        "state": state,
        "lastState": last or {},
        "restartCount": restarts,
        "ready": ready,
    }


def condition(kind, holds, since=0, **fields):
    return {"type": kind, "status": str(holds), "lastTransitionTime": stamp(since)} | fields


def pod(
    *containers, init=(), ready=False, since=0, conditions=(), metadata=None, spec=None, **status
):
    """A scheduled pod. `since` is when its Ready condition last changed."""
    standard = [
        condition("PodScheduled", True),
        condition("Ready", ready, since),
        condition("ContainersReady", ready, since),
    ]
    identity = {
        "name": "m-0-leader-0-0",
        "uid": "first",
        "resourceVersion": "1",
        "creationTimestamp": stamp(0),
    }
    manifest = {
        "metadata": identity | copy.deepcopy(metadata or {}),
        "spec": {"nodeName": "node-1"} | (spec or {}),
        "status": {
            "phase": "Running",
            "conditions": list({c["type"]: c for c in [*standard, *conditions]}.values()),
            "initContainerStatuses": list(init),
            "containerStatuses": list(containers),
        }
        | status,
    }
    return msgspec.convert(manifest, Pod)
