"""A SIMULATED kubelet and scheduler. It runs nothing: it writes recorded states into new pods."""

import contextlib
import threading
from collections.abc import Callable
from importlib.resources.abc import Traversable
from typing import Self

from plainserve.api.kinds import POD
from plainserve.api.meta import Json, utc_now
from plainserve.kube.errors import ApiError, KubeError
from plainserve_localcluster import replay
from plainserve_localcluster.cluster import Cluster

NODE = "simulated-node"
# Long enough for each recording to reach Ready or its first failure.
OPENING_SECONDS = 6


class SimulatedKubelet:
    """A context manager. `choose` names the recording for a new pod, or None to leave it be."""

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

    def states(
        self, pod: Json, recording: str, seconds: float = OPENING_SECONDS
    ) -> list[replay.State]:
        events = replay.read_recording(self._recordings / f"{recording}.jsonl")
        return replay.states_for(pod, events, seconds, utc_now())

    def write(self, pod: Json, state: replay.State) -> None:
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
            elif metadata["uid"] not in self._started and (recording := self._choose(pod)):
                self.write(pod, self.states(pod, recording)[-1])
                self._started.add(metadata["uid"])
        except ApiError as error:
            # The pod may have been replaced since the event.
            if not (error.not_found or error.conflict or error.invalid):
                raise
