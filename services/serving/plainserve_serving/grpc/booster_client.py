"""Pushes the status of each booster's ModelServing to the booster. It never holds serving up."""

import asyncio
import contextlib

import grpc

from plainserve.api import kinds
from plainserve.api.kinds import ModelServing
from plainserve.api.meta import Key
from plainserve.api.status import AVAILABLE, ServingStatus
from plainserve.service import proto_conversion
from plainserve.service.broadcaster import Broadcaster, TooSlowError
from plainserve.service.streams import ACCEPTED, Attempt, Peer, keep_streaming
from plainserve.v1 import booster_pb2 as pb
from plainserve.v1.booster_pb2_grpc import BoosterServiceStub


class SummarySender:
    """Streams the status of each ModelServing that a ModelBooster owns to the booster."""

    def __init__(self, booster: Peer) -> None:
        self._booster = booster
        self._broadcaster: Broadcaster[Key, pb.Summary] = Broadcaster()

    def writing(self, serving: ModelServing, status: ServingStatus) -> None:
        self._publish(serving, status, pending=True)

    def stored(self, serving: ModelServing) -> None:
        last = self._broadcaster.get(serving.key)
        if (
            last is None
            or last.write_pending
            or last.resource_version != serving.metadata.resource_version
        ):
            self._publish(serving, serving.status, pending=False)

    def forget(self, key: Key) -> None:
        self._broadcaster.remove(key)

    def _publish(self, serving: ModelServing, status: ServingStatus, *, pending: bool) -> None:
        owner = serving.controller
        if owner is None or owner.kind != kinds.MODEL_BOOSTER.name:
            return
        summary = pb.Summary(
            status=proto_conversion.status_to_proto(
                kinds.MODEL_SERVING.name, serving, status, ready=status.holds(AVAILABLE)
            ),
            resource_version=serving.metadata.resource_version,
            write_pending=pending,
        )
        self._broadcaster.publish(serving.key, summary)

    async def run(self) -> None:
        await keep_streaming("summaries", self._booster, self._push)

    async def _push(self, attempt: Attempt) -> None:
        call = BoosterServiceStub(attempt.channel).ReportSummaries(metadata=attempt.metadata)

        async def send() -> None:
            # A standby refuses the stream, and the next attempt may reach the leader.
            if ACCEPTED not in list(await call.initial_metadata()):
                await call.code()
                return
            attempt.connected()
            with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError, TooSlowError):
                async with contextlib.aclosing(self._broadcaster.subscribe()) as chunks:
                    async for summaries, complete in chunks:
                        await call.write(
                            pb.ReportSummariesRequest(
                                summaries=summaries, snapshot_complete=complete
                            )
                        )

        # Not a request iterator: gRPC would leave that waiting for ever once the peer has gone.
        sending = asyncio.create_task(send())

        def stop_sending(_: object) -> None:
            sending.cancel()

        call.add_done_callback(stop_sending)
        try:
            await asyncio.wait([sending])
            if call.done() and not call.cancelled():
                await call
        finally:
            sending.cancel()
            call.cancel()
