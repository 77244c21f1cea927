"""What the cluster benchmarks share: it writes pods' statuses, and times changes by watching."""

import asyncio
import contextlib
import itertools
import re
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from datetime import datetime
from typing import Any, Generic, TypeVar

from aiohttp import web

from plainserve.api import kinds
from plainserve.api.meta import Json, Object, timestamp, utc_now
from plainserve.kube.client import Client
from plainserve.kube.informer import Informer
from plainserve_localcluster.control_plane import ControlPlane
from plainserve_localcluster.processes import free_port
from plainserve_localcluster.services import Service, Services

T = TypeVar("T", bound=Object)
Item = TypeVar("Item")

NAMESPACE = "default"
HELPER_IMAGE = "localhost/plainserve:1"
POD = kinds.Kind("v1", "Pod", "pods", Object)
CUDA_ERROR = "torch.OutOfMemoryError: CUDA out of memory."
CRASH: Json = {"exitCode": 1, "reason": "Error", "message": CUDA_ERROR}

_CONCURRENT_REQUESTS = 16
_PATIENCE_SECONDS = 1200


class Watch(Generic[T]):
    def __init__(self, informer: Informer[T]) -> None:
        self.store = informer.store
        self._listener: Callable[[T | None, T | None], None] | None = None
        self.store.on_change(lambda old, new: (self._listener and self._listener(old, new)) or None)

    async def until_each(self, names: Iterable[str], holds: Callable[[T], bool]) -> float:
        """The moment at which the last of these objects was seen to satisfy `holds`."""
        cached = {name: self.store.get((NAMESPACE, name)) for name in names}
        waiting = {name for name, obj in cached.items() if obj is None or not holds(obj)}

        def done(new: T | None) -> bool:
            if new is not None and holds(new):
                waiting.discard(new.name)
            return not waiting

        return await self._until(done)

    async def until_deleted(self, names: Iterable[str]) -> None:
        """Until each of these objects is gone or terminating."""

        def is_staying(name: str) -> bool:
            obj = self.store.get((NAMESPACE, name))
            return obj is not None and not obj.terminating

        staying = list(names)
        while staying := list(filter(is_staying, staying)):  # noqa: ASYNC110 - nothing is timed
            await asyncio.sleep(0.5)

    async def until_count(self, count: int) -> float:
        return await self._until(lambda _: len(self.store.all()) == count)

    async def _until(self, done: Callable[[T | None], bool]) -> float:
        seen: asyncio.Future[float] = asyncio.get_running_loop().create_future()

        def listen(_: T | None, new: T | None) -> None:
            if not seen.done() and done(new):
                seen.set_result(time.perf_counter())

        self._listener = listen
        listen(None, None)
        return await asyncio.wait_for(seen, _PATIENCE_SECONDS)


class Rig:
    def __init__(
        self, plane: ControlPlane, services: Services, client: Client, repetitions: int
    ) -> None:
        self.repetitions = repetitions
        self.plane, self.services, self.client = plane, services, client
        self._numbers = itertools.count()

    def fresh_names(self, count: int) -> list[str]:
        return [f"m{next(self._numbers)}" for _ in range(count)]

    @contextlib.asynccontextmanager
    async def watch(self, kind: kinds.Kind[T], labels: str = "") -> AsyncIterator[Watch[T]]:
        informer = Informer(self.client, kind, namespace=NAMESPACE, labels=labels)
        running = asyncio.create_task(informer.run())
        try:
            await informer.synced.wait()
            yield Watch(informer)
        finally:
            running.cancel()

    async def write_status(self, pod: str, *, ready: bool, ending: Json | None = CRASH) -> None:
        """A pod that is not ready has had that exit, or without one is loading."""
        status = _status(ready=ready, ending=None if ready else ending)
        patch = [{"op": "replace", "path": "/status", "value": status}]
        await self.client.request(
            "PATCH", POD.path(NAMESPACE, pod, "status"), None, patch, "application/json-patch+json"
        )

    async def rest(self) -> None:
        """Waits until the machine is quiet, so that no measurement pays for the one before."""
        pids = [self.plane.api_server.pid, *(s.pid for s in self.services.all.values())]
        used = sum(map(cpu_seconds, pids))
        while True:
            await asyncio.sleep(1.5)
            before, used = used, sum(map(cpu_seconds, pids))
            if used - before < 0.15:
                return


async def each(items: Iterable[Item], act: Callable[[Item], Awaitable[Any]]) -> None:
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await act(item)

    await asyncio.gather(*(work() for _ in range(_CONCURRENT_REQUESTS)))


def _status(*, ready: bool, ending: Json | None) -> Json:
    now = timestamp(utc_now())
    holds = {"PodScheduled": True, "Initialized": True, "ContainersReady": ready, "Ready": ready}
    state = (
        {"terminated": ending | {"finishedAt": now}} if ending else {"running": {"startedAt": now}}
    )
    return {
        "phase": "Running",
        "conditions": [
            {"type": kind, "status": str(value), "lastTransitionTime": now}
            for kind, value in holds.items()
        ],
        "containerStatuses": [
            {
                "name": "engine",
                "image": "localhost/engine:1",
                "imageID": "",
                "ready": ready,
                "restartCount": 0,
                "state": state,
            }
        ],
    }


def cpu_seconds(pid: int | None) -> float:
    # The clock of another process, which is finer than the ticks in /proc.
    return time.clock_gettime((~(pid or 0) << 3) | 2)


def samples(service: Service, pattern: str = r"\w+") -> list[tuple[str, float]]:
    """The labels and value of each sample of the metrics whose names match."""
    found = re.findall(
        rf"^(?:{pattern})(\{{.*\}})? (\S+)$", service.http("/metrics") or "", re.MULTILINE
    )
    return [(labels, float(value)) for labels, value in found]


def total(service: Service, metric: str) -> float:
    return sum(value for _, value in samples(service, metric))


def resident_megabytes(service: Service) -> float:
    return total(service, "process_resident_memory_bytes") / 1e6


@contextlib.asynccontextmanager
async def node_with_logs(
    rig: Rig,
    pods: Iterable[str],
    lines: Callable[[web.Request], Iterable[str]],
    written_at: datetime | None = None,
) -> AsyncIterator[None]:
    """Binds the pods to a new node, on which `lines` gives every container's log.

    The node is only a stand-in for the kubelet's log endpoint, on loopback.
    The lines are as new as each request, unless `written_at` is given.
    """

    async def log(request: web.Request) -> web.Response:
        stamp = timestamp(written_at or utc_now())
        return web.Response(text="".join(f"{stamp} {line}\n" for line in lines(request)))

    async def bind(pod: str) -> None:
        binding = {"metadata": {"name": pod}, "target": {"name": name}}
        await rig.client.request("POST", POD.path(NAMESPACE, pod, "binding"), None, binding)

    application, port, (name,) = web.Application(), free_port(), rig.fresh_names(1)
    application.router.add_get("/containerLogs/{rest:.*}", log)
    runner, tls = web.AppRunner(application), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(rig.plane.authority, rig.plane.authority.with_suffix(".key"))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }
    await rig.client.request(
        "POST", "/api/v1/nodes", None, {"metadata": {"name": name}, "status": status}
    )
    try:
        await each(pods, bind)
        yield
    finally:
        await runner.cleanup()
