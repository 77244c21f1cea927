"""ServingService."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

import grpc
from plainserve.adapters.foreign import ForeignModel

from plainserve.api.kinds import ModelServing
from plainserve.api.status import AVAILABLE
from plainserve.kube.informer import Informer
from plainserve.service import proto_conversion, queries
from plainserve.v1 import serving_pb2 as pb
from plainserve.v1 import serving_pb2_grpc, status_pb2
from plainserve_serving.controller.foreign import ForeignModels

NAME = pb.DESCRIPTOR.services_by_name["ServingService"].full_name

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
