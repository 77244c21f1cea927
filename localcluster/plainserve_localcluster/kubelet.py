"""A SIMULATED kubelet and scheduler. It runs nothing.

It takes the states that a real kubelet recorded for one pod, and writes them into another.
"""

import contextlib
import json
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta
from importlib.resources.abc import Traversable
from typing import NamedTuple, Self

from plainserve.api import labels
from plainserve.api.kinds import POD
from plainserve.api.meta import Json, timestamp, utc_now
from plainserve.kube.errors import ApiError, KubeError
from plainserve_localcluster.cluster import Cluster

NODE = "simulated-node"
# Long enough for each recording to reach Ready or its first failure.
OPENING_SECONDS = 6

_TIME = re.compile(r"20[0-9]{2}-[0-9]{2}-[0-9]{2}T[0-9:]{8}Z")
_LISTS = {"initContainers": "initContainerStatuses", "containers": "containerStatuses"}


class State(NamedTuple):
    bound: bool
    status: Json


class SimulatedKubelet:
    """A context manager. `choose` names the recording for a new pod, or None to leave it be.

    It is not asked about a trial's pod, which goes to `play_trial`.
    """

    def __init__(
        self,
        cluster: Cluster,
        namespace: str,
        recordings: Traversable,
        choose: Callable[[Json], str | None],
    ) -> None:
        self._cluster = cluster
        self._namespace = namespace
        self._recordings = recordings
        self._choose = choose
        self._started: set[str] = set()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()

    def states(self, pod: Json, recording: str, seconds: float = OPENING_SECONDS) -> list[State]:
        lines = (self._recordings / f"{recording}.jsonl").read_text().splitlines()
        return _states_for(pod, list(map(json.loads, lines)), seconds, utc_now())

    def write(self, pod: Json, state: State) -> None:
        namespace, name, uid = (pod["metadata"][field] for field in ("namespace", "name", "uid"))
        if state.bound and not pod["spec"].get("nodeName"):
            binding = {"metadata": {"name": name, "uid": uid}, "target": {"name": NODE}}
            try:
                self._cluster.request("POST", POD.path(namespace, name, "binding"), binding)
            except ApiError as error:
                if not error.conflict:
                    raise
        patch: list[Json] = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "replace", "path": "/status", "value": state.status},
        ]
        self._cluster.patch(POD, namespace, name, patch, "status")

    def play_trial(self, pod: Json) -> None:
        """Every check passes, so an edit goes on to its new pods. A subclass may play others."""
        self.end(pod, {})

    def end(self, pod: Json, exits: Mapping[str, tuple[int, str]]) -> None:
        """Ends a pod that is never restarted. Containers exit with 0, or that code and message."""
        self.write(pod, State(bound=True, status=_ended(pod, exits, utc_now())))

    def _run(self) -> None:
        while not self._stopping.wait(0.05):
            with contextlib.suppress(KubeError):  # the API server may be restarting
                self._follow()

    def _follow(self) -> None:
        listed = self._cluster.request("GET", POD.path(self._namespace))
        for pod in listed["items"]:
            self._tend(pod)
        for event in self._cluster.watch(
            POD, self._namespace, listed["metadata"]["resourceVersion"], 10
        ):
            if event["type"] == "ERROR" or self._stopping.is_set():
                return
            if event["type"] != "DELETED":
                self._tend(event["object"])

    def _tend(self, pod: Json) -> None:
        metadata = pod["metadata"]
        try:
            if metadata.get("deletionGracePeriodSeconds"):
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                self._cluster.request(
                    "DELETE", POD.path(metadata["namespace"], metadata["name"]), options
                )
            elif metadata["uid"] in self._started:
                return
            elif labels.TRIAL_OF in metadata.get("labels", {}):
                self.play_trial(pod)
                self._started.add(metadata["uid"])
            elif recording := self._choose(pod):
                self.write(pod, self.states(pod, recording)[-1])
                self._started.add(metadata["uid"])
        except ApiError as error:
            # The pod may have been replaced since the event.
            if not (error.not_found or error.conflict or error.invalid):
                raise


def _ended(pod: Json, exits: Mapping[str, tuple[int, str]], now: datetime) -> Json:
    """This status is made up, in the form of those that were recorded."""
    time = timestamp(now)

    def ended(container: Json) -> Json:
        code, message = exits.get(container["name"], (0, ""))
        run = {"exitCode": code, "reason": "Error" if code else "Completed", "message": message}
        return {
            "name": container["name"],
            "image": container["image"],
            "imageID": "",
            "ready": False,
            "restartCount": 0,
            "state": {"terminated": run | {"startedAt": time, "finishedAt": time}},
        }

    holds = {"PodScheduled": True, "Initialized": True, "ContainersReady": False, "Ready": False}
    return {
        "phase": "Failed" if any(code for code, _ in exits.values()) else "Succeeded",
        "qosClass": pod["status"]["qosClass"],
        "conditions": [
            {"type": kind, "status": str(value), "lastTransitionTime": time}
            for kind, value in holds.items()
        ],
        **{field: list(map(ended, pod["spec"].get(kind, []))) for kind, field in _LISTS.items()},
    }


def _states_for(pod: Json, recording: list[Json], seconds: float, now: datetime) -> list[State]:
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
    # Nothing runs at the recorded address, and on this machine's network it may be anyone's.
    for field in ("podIP", "podIPs"):
        status.pop(field, None)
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
