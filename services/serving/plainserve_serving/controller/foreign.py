"""Follows the models of another operator, while its CRD is there and we may list them.

They only feed the gRPC API, so neither start-up nor any reconcile waits for them.
"""

import asyncio
import contextlib
import itertools
import logging
from http import HTTPStatus

from plainserve.adapters.foreign import ForeignModel

from plainserve.api.kinds import Kind
from plainserve.kube.backoff import Backoff
from plainserve.kube.client import Client
from plainserve.kube.crd_watcher import OptionalInformer
from plainserve.kube.errors import ApiError, KubeError
from plainserve.kube.informer import Informer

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
