"""Keeps a model's status true while its reconcile waits, as behind a webhook that hangs.

A timeout would not do: the pods behind a webhook that is merely slow would never be created.
"""

import asyncio
import contextlib
from collections.abc import Awaitable
from typing import TypeVar

from plainserve.api.kinds import ModelServing
from plainserve.api.meta import utc_now
from plainserve.api.status import ServingStatus
from plainserve.kube.errors import KubeError
from plainserve.kube.offload import Compute
from plainserve_serving.controller.caches import Caches
from plainserve_serving.controller.state import ServingState
from plainserve_serving.controller.status_writer import StatusWriter
from plainserve_serving.grpc.extractor_client import Subscription
from plainserve_serving.planner.children import Children
from plainserve_serving.status.changes import changes_health

T = TypeVar("T")

# Requests to a server that is merely busy end sooner, and so cost no second plan.
_LOOK_SECONDS = 2


class Meanwhile:
    """For one reconcile."""

    def __init__(
        self,
        caches: Caches,
        subscription: Subscription,
        writer: StatusWriter,
        compute: Compute,
        serving: ModelServing,
        state: ServingState,
    ) -> None:
        self.wrote = False
        """The status is newer than what the reconcile has observed."""
        self._caches, self._subscription, self._writer = caches, subscription, writer
        self._compute, self._serving, self._state = compute, serving, state
        self._timer: asyncio.TimerHandle
        self._reporting: asyncio.Task[None] | None = None

    async def during(self, requests: Awaitable[T]) -> T:
        self._look_later()
        try:
            return await requests
        finally:
            self._timer.cancel()
            if self._reporting:
                await self._reporting

    def _look_later(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._look)

    def _look(self) -> None:
        self._look_later()
        if self._reporting is None or self._reporting.done():
            self._reporting = asyncio.create_task(self._report())

    async def _report(self) -> None:
        state, began = self._state, self._serving
        serving, spec = self._caches.servings.store.get(began.key), state.specs.spec
        if serving is None or serving.uid != began.uid or spec is None or state.hidden:
            return
        # A status of a generation tells others that its templates have been tried.
        if state.specs.untried or serving.metadata.generation != began.metadata.generation:
            return
        state.tracker.take_reports(serving, self._subscription.take(serving.key), utc_now())
        children = Children(serving)
        children.refresh(self._caches.children_of(serving.key))
        fork = state.fork(children)
        streaming, starting = self._subscription.streaming, self._subscription.starting(serving.key)

        def status() -> ServingStatus:
            decided = fork.plan(serving, spec, utc_now(), may_update=False)
            fork.commit(decided, streaming=streaming)
            return fork.status(serving, decided, starting)

        wanted = await self._compute(status)
        if changes_health(serving.status, self._caches.definition.prune_status(wanted)):
            self.wrote = True
            with contextlib.suppress(KubeError):  # the next look tries again
                await self._writer.write(serving, wanted)
