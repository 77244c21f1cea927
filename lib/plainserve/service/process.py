"""Starts a service, says in one line why it cannot start, and stops it in order on a signal."""

import argparse
import asyncio
import contextlib
import gc
import logging
import signal
import sys
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any, NoReturn

import grpc
import uvloop

from plainserve.api.kinds import Kind
from plainserve.api.meta import Object
from plainserve.kube.client import Client
from plainserve.kube.connection import Connection
from plainserve.kube.errors import ApiError, KubeError
from plainserve.service import leadership, logs, servers
from plainserve.service.access import Access
from plainserve.service.flags import Flags
from plainserve.service.kthena import KthenaController, may_see_all_deployments
from plainserve.service.leadership import Cache
from plainserve.service.reviews import Reviews
from plainserve.service.servers import StartError

# A CRD that was applied a moment ago takes a second or two to be served.
_CRD_PATIENCE_SECONDS = 3
_FIRST_ANSWER_SECONDS = 10
_ALLOCATIONS_PER_COLLECTION = 10_000

log = logging.getLogger(__name__)

Job = Callable[[], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class Service:
    """The parts of one service, which `run` starts and stops in order."""

    grpc_name: str
    add_to_server: Callable[[grpc.aio.Server], None]
    needs: Sequence[Kind[Object]]
    """The kinds that the service must be able to list, or it does not start."""
    caches: Sequence[Cache]
    jobs: Sequence[Job]
    """The work that every replica starts, once the caches are filled."""
    term: Job | None = None
    """The work that writes. It is started anew each time this replica becomes the leader."""
    last_writes: Job | None = None
    """What is still to be written at a stop and needs no Lease, so that no standby waits for it."""


Builder = Callable[[argparse.Namespace, Client], Service]


def run(flags: Flags, build: Builder) -> NoReturn:
    options = flags.parse_args()
    logs.configure(flags.prog, options.log_format, options.log_level)
    _spare_the_collector()
    try:
        uvloop.run(_until_signal(_serve(flags.prog, options, build)))
    except (StartError, KubeError) as error:
        log.error("%s cannot start: %s", flags.prog, error)
        sys.exit(1)
    sys.exit(0)


def _spare_the_collector() -> None:
    """Makes garbage collection rarer, as modules and caches live long and hold no garbage."""
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


async def _until_signal(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)

    def stop() -> None:
        if not task.cancelling():
            task.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    with contextlib.suppress(asyncio.CancelledError):
        await task
    log.info("stopped")


async def _serve(name: str, options: argparse.Namespace, build: Builder) -> None:
    servers.check_free(options)
    ready = asyncio.Event()
    # The stack unwinds in reverse: the work, the Lease, the last writes, the caches, the servers.
    async with contextlib.AsyncExitStack() as stack:
        # Leases and reviews have a connection of their own, so no burst of writes delays them.
        client, control = await _connect(name, stack), await _connect(name, stack)
        service = build(options, client)
        for kind in service.needs:
            await _check_served(client, kind, options.namespace)
        caches, jobs = list(service.caches), list(service.jobs)
        if service.term is not None:
            kthena = KthenaController(client, any_name=await may_see_all_deployments(client))
            caches.append(kthena.informer)
            lease = await leadership.lease_for(name, options, control)
            leader = leadership.Leadership(lease, kthena, caches, service.term)
            client.connection.may_write = leader.may_write
            jobs.append(leader.run)
        access = Access(
            Reviews(control),
            trust_loopback=options.trust_loopback,
            local=options.grpc_address.is_loopback,
        )
        await stack.enter_async_context(servers.http_server(options.metrics_address, ready))
        report_serving = await stack.enter_async_context(
            servers.grpc_server(options, service.grpc_name, service.add_to_server, access)
        )
        log.info(
            "listening",
            extra={"grpc": str(options.grpc_address), "metrics": str(options.metrics_address)},
        )
        watching = await stack.enter_async_context(asyncio.TaskGroup())
        for cache in caches:
            watching.create_task(cache.run())
        for cache in caches:
            await cache.synced.wait()
        if service.last_writes is not None:
            stack.push_async_callback(_write_without_lease, client, service.last_writes)
        working = await stack.enter_async_context(asyncio.TaskGroup())
        for job in jobs:
            working.create_task(job())
        ready.set()
        await report_serving()
        log.info("ready")
        await asyncio.Future()


async def _write_without_lease(client: Client, write: Job) -> None:
    client.connection.may_write = lambda: True
    await write()


async def _connect(name: str, stack: contextlib.AsyncExitStack) -> Client:
    connection = await Connection.open(f"{name}/{metadata.version('plainserve')}")
    stack.push_async_callback(connection.close)
    return Client(connection)


async def _check_served(client: Client, kind: Kind[Object], namespace: str) -> None:
    clock = asyncio.get_running_loop().time
    deadline = clock() + _CRD_PATIENCE_SECONDS
    while True:
        try:
            async with asyncio.timeout(_FIRST_ANSWER_SECONDS):
                await client.request("GET", kind.path(namespace), {"limit": "1"})
            return
        except TimeoutError as error:
            raise StartError(f"the cluster at {client.connection.host} does not answer") from error
        except ApiError as error:
            if error.code == 429 or error.code >= 500:
                return  # the server is only busy, and the informers will retry
            if not error.not_found:
                raise StartError(f"cannot list {kind.plural}: {error}") from error
            if clock() > deadline:
                raise StartError(
                    f"the CRD {kind.crd_name} is not installed; run: kubectl apply -k deploy/crds"
                ) from error
        await asyncio.sleep(0.25)
