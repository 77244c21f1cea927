"""FailureExtractorService."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

import grpc

from plainserve.failure.startup import PodProgress
from plainserve.service import proto_conversion, queries
from plainserve.service.broadcaster import Chunk, TooSlowError
from plainserve.service.metrics import STREAM_CONNECTED
from plainserve.v1 import extractor_pb2 as pb
from plainserve.v1 import extractor_pb2_grpc
from plainserve_extractor.controller import Change, Healed, Update
from plainserve_extractor.controller.tracker import Tracker

NAME = pb.DESCRIPTOR.services_by_name["FailureExtractorService"].full_name


class FailureExtractor(extractor_pb2_grpc.FailureExtractorServiceServicer):
    """Answers from the tracker's failures, once the pods have been listed."""

    def __init__(self, tracker: Tracker, synced: Sequence[asyncio.Event]) -> None:
        self._tracker = tracker
        self._synced = synced
        self._streams = STREAM_CONNECTED.labels("failures")

    async def WatchFailures(
        self, request: pb.WatchFailuresRequest, context: queries.Context
    ) -> AsyncIterator[pb.WatchFailuresResponse]:
        await queries.require_synced(context, *self._synced)
        with self._streams.track_inprogress():
            try:
                async with contextlib.aclosing(self._tracker.feed.subscribe()) as chunks:
                    async for chunk in chunks:
                        if (response := _response(request, chunk)).ByteSize():
                            yield response
            except TooSlowError:
                await context.abort(
                    grpc.StatusCode.ABORTED, "the receiver is too slow; watch again"
                )

    async def ListFailures(
        self, request: pb.ListFailuresRequest, context: queries.Context
    ) -> pb.ListFailuresResponse:
        await queries.require_synced(context, *self._synced)
        failures, token = await queries.page(
            request, context, self._tracker.failures(), lambda f: (f.namespace, f.pod)
        )
        return pb.ListFailuresResponse(
            failures=map(proto_conversion.failure_to_proto, failures), next_page_token=token
        )

    async def ListProgress(
        self, request: pb.ListProgressRequest, context: queries.Context
    ) -> pb.ListProgressResponse:
        await queries.require_synced(context, *self._synced)
        pods, token = await queries.page(
            request, context, self._tracker.progress.pods(), lambda p: (p.namespace, p.pod)
        )
        return pb.ListProgressResponse(
            pods=map(proto_conversion.progress_to_proto, pods), next_page_token=token
        )


def _response(request: pb.WatchFailuresRequest, chunk: Chunk[Update]) -> pb.WatchFailuresResponse:
    """The updates that the caller has asked for."""
    response = pb.WatchFailuresResponse(snapshot_complete=chunk.snapshot_complete)
    for update in chunk.values:
        subject = update if isinstance(update, PodProgress) else update.failure
        if request.namespace not in ("", subject.namespace):
            continue
        match update:
            case Change(state, failure):
                response.changes.add(
                    state=state, failure=proto_conversion.failure_to_proto(failure)
                )
            case Healed(failure) if request.include_healed:
                response.healed.append(proto_conversion.failure_to_proto(failure))
            case PodProgress() if request.include_progress:
                response.progress.append(proto_conversion.progress_to_proto(update))
    return response
