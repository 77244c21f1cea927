"""Serving's gRPC API, and the watches of other operators' models that feed it.

Those are followed while their CRD is there and we may list them. Neither start-up nor any reconcile
waits for them.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncIterator, Sequence
from http import HTTPStatus
from typing import NamedTuple

import grpc

from plainserve.adapters.foreign import ForeignModel
from plainserve.api.kinds import Kind, ModelServing
from plainserve.api.status import AVAILABLE
from plainserve.kube.backoff import Backoff
from plainserve.kube.client import Client
from plainserve.kube.crd_watcher import OptionalInformer
from plainserve.kube.errors import ApiError, KubeError
from plainserve.kube.informer import Informer
from plainserve.service import proto_conversion, queries
from plainserve.v1 import serving_pb2 as pb
from plainserve.v1 import serving_pb2_grpc, status_pb2

NAME = pb.DESCRIPTOR.services_by_name["ServingService"].full_name

# Being forbidden is a choice of the installation, so it is not worth an informer's retries.
_ASK_AGAIN = Backoff(first=1, longest=60)
_FIRST_LIST_SECONDS = 5

log = logging.getLogger(__name__)


class ForeignModels:
    """The models of one kind of KServe or ModelMesh, watched while their CRD is served."""

    def __init__(self, client: Client, kind: Kind[ForeignModel], namespace: str) -> None:
        self._client = client
        self._namespace = namespace
        self._informer = OptionalInformer(client, Informer(client, kind, namespace=namespace))
        self.kind = kind
        self.store = self._informer.store
        self.synced = self._informer.synced
        self.tried = asyncio.Event()
        """The first list has been answered, refused or given up on."""

    async def run(self) -> None:
        await self._wait_for_permission()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._informer.run())
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.synced.wait(), _FIRST_LIST_SECONDS)
            self.tried.set()

    async def _wait_for_permission(self) -> None:
        for refusals in itertools.count(1):
            if not await self._is_forbidden():
                return
            if refusals == 1:
                log.info("not serving a kind that we may not list", extra={"kind": self.kind.name})
            self.tried.set()
            await asyncio.sleep(_ASK_AGAIN.jittered(refusals))

    async def _is_forbidden(self) -> bool:
        try:
            async with asyncio.timeout(_FIRST_LIST_SECONDS):
                await self._client.request("GET", self.kind.path(self._namespace), {"limit": "1"})
        except (KubeError, TimeoutError) as error:
            return isinstance(error, ApiError) and error.code == HTTPStatus.FORBIDDEN
        return False


_Source = Informer[ModelServing] | ForeignModels


class _Model(NamedTuple):
    kind: str
    stored: ModelServing | ForeignModel

    def to_proto(self) -> status_pb2.Status:
        kind, stored = self
        if isinstance(stored, ForeignModel):
            status, ready, annotations = stored.adapt()
            return proto_conversion.status_to_proto(
                kind, stored, status, ready=ready, annotations=annotations
            )
        return proto_conversion.status_to_proto(
            kind, stored, stored.status, ready=stored.status.holds(AVAILABLE)
        )


class Serving(serving_pb2_grpc.ServingServiceServicer):
    """The RPCs that read statuses from the cache."""

    def __init__(self, servings: Informer[ModelServing], foreign: Sequence[ForeignModels]) -> None:
        self._servings = servings
        self._sources: list[_Source] = [servings, *foreign]

    def add_to(self, server: grpc.aio.Server) -> None:
        serving_pb2_grpc.add_ServingServiceServicer_to_server(self, server)

    async def GetServingStatus(
        self, request: pb.GetServingStatusRequest, context: queries.Context
    ) -> pb.GetServingStatusResponse:
        found = None
        async for source in self._readable(request.kind, context):
            if stored := source.store.get((request.namespace or "default", request.name)):
                found = _Model(source.kind.name, stored)
                break
        model = await queries.find(request, context, request.kind or "model", lambda _: found)
        return pb.GetServingStatusResponse(status=model.to_proto())

    async def ListServingStatuses(
        self, request: pb.ListServingStatusesRequest, context: queries.Context
    ) -> pb.ListServingStatusesResponse:
        sources = [source async for source in self._readable(request.kind, context)]
        models, token = await queries.page(
            request,
            context,
            (_Model(source.kind.name, each) for source in sources for each in source.store.all()),
            lambda model: (*model.stored.key, model.kind),
        )
        return pb.ListServingStatusesResponse(
            statuses=[model.to_proto() for model in models], next_page_token=token
        )

    async def _readable(self, kind: str, context: queries.Context) -> AsyncIterator[_Source]:
        """The sources for a request's kind. One that we may not list fails only if asked for."""
        chosen = [s for s in self._sources if kind.lower() in ("", s.kind.name.lower())]
        if not chosen:
            known = ", ".join(source.kind.name for source in self._sources)
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"kind must be one of {known}")
        await queries.require_synced(context, self._servings.synced)
        for source in chosen:
            if isinstance(source, ForeignModels):
                await source.tried.wait()
            if source.synced.is_set():
                yield source
            elif kind:
                await context.abort(
                    grpc.StatusCode.UNAVAILABLE,
                    f"serving has not been able to list {source.kind.crd_name}; "
                    "it needs to list and watch them and their CRD",
                )
