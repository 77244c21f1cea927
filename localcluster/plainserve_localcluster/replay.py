"""Fits the states that a real kubelet recorded for one pod to another pod."""

import json
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from importlib.resources.abc import Traversable
from typing import NamedTuple

from plainserve.api.meta import Json, timestamp

_TIME = re.compile(r"20[0-9]{2}-[0-9]{2}-[0-9]{2}T[0-9:]{8}Z")
_LISTS = {"initContainers": "initContainerStatuses", "containers": "containerStatuses"}


class State(NamedTuple):
    bound: bool
    status: Json


def read_recording(file: Traversable) -> list[Json]:
    return [json.loads(line) for line in file.read_text().splitlines()]


def states_for(pod: Json, recording: list[Json], seconds: float, now: datetime) -> list[State]:
    """The states of the recording's first `seconds`, moved in time so that the last is now."""
    times = [datetime.fromisoformat(event["at"]) for event in recording]
    events = [
        e
        for e, time in zip(recording, times, strict=True)
        if (time - times[0]).total_seconds() <= seconds
    ]
    shift = now - times[len(events) - 1]
    return [State("nodeName" in e["object"]["spec"], _fit(e["object"], pod, shift)) for e in events]


def _fit(recorded: Json, pod: Json, shift: timedelta) -> Json:
    def moved(match: re.Match[str]) -> str:
        return timestamp(datetime.fromisoformat(match[0]) + shift)

    text = _TIME.sub(moved, json.dumps(recorded["status"]))
    image = json.dumps(pod["spec"]["containers"][-1]["image"])[1:-1]
    status: Json = json.loads(text.replace(recorded["spec"]["containers"][0]["image"], image))
    status["qosClass"] = pod["status"]["qosClass"]
    if "containerStatuses" in status:
        initialised = any(
            (c["type"], c["status"]) == ("Initialized", "True") for c in status["conditions"]
        )
        for kind, field in _LISTS.items():
            status[field] = list(
                _containers(pod["spec"].get(kind, []), status.get(field, []), kind, initialised)
            )
    return status


def _containers(
    declared: list[Json], recorded: list[Json], kind: str, initialised: bool
) -> Iterator[Json]:
    """The first init container and every main one play the recorded parts."""
    for index, container in enumerate(declared):
        own = {"name": container["name"], "image": container["image"]}
        if recorded and (kind == "containers" or index == 0):
            yield recorded[0] | own
        else:
            state = (
                {"terminated": {"exitCode": 0, "reason": "Completed"}}
                if initialised
                else {"waiting": {"reason": "PodInitializing"}}
            )
            yield own | {"state": state, "ready": initialised, "restartCount": 0, "imageID": ""}
