"""Tells from their Leases whether serving and the booster run.

They may run with no Lease, or with one that the user may not read. Then nothing is said.
"""

import asyncio
from collections.abc import Sequence
from datetime import datetime, timedelta
from http import HTTPStatus

import msgspec

from plainserve.api.kinds import Kind
from plainserve.api.meta import Key, Object, Record, utc_now
from plainserve.kube.client import Client
from plainserve.kube.errors import ApiError, KubeError
from plainserve.kube.informer import list_all
from plainserve.kube.lease import DURATION_SECONDS
from plainserve_cli.commands.why.adapters.base import View

_HOME_NAMESPACE = "plainserve-system"
_DURATION = timedelta(seconds=DURATION_SECONDS)
# A leader renews every two seconds, and a standby takes a free Lease within one.
_UNCHANGED_SECONDS = 3


class _Term(Record, frozen=True):
    holder_identity: str | None = None
    renew_time: datetime | None = None


class _Lease(Object, frozen=True):
    spec: _Term = msgspec.field(default_factory=_Term)

    @property
    def renewed(self) -> datetime:
        return self.spec.renew_time or self.metadata.creation_timestamp

    def looks_held(self, now: datetime) -> bool:
        return bool(self.spec.holder_identity) and now - self.renewed < _DURATION


_LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases", _Lease)


class ControllerCheck:
    """Keeps what it has seen, so that only the first of several looks has to wait."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._seen: dict[Key, tuple[int, float]] = {}
        """Of each Lease, its version and when that was first seen."""

    async def mark(self, views: Sequence[View]) -> None:
        """Sets `controllers_down` of each view."""
        names = sorted({name for view in views for name in view.controllers()})
        await asyncio.gather(*(self._mark(name, views) for name in names))

    async def _mark(self, name: str, views: Sequence[View]) -> None:
        views = [view for view in views if name in view.controllers()]
        namespaces = sorted({view.obj.namespace for view in views})
        try:
            lapsed = await self._lapsed(name, namespaces)
            # This machine's clock may be wrong, so a Lease must also be seen to stand still.
            if rest := max((self._rest(x) for own in lapsed.values() for x in own), default=0):
                await asyncio.sleep(rest)
                lapsed = await self._lapsed(name, namespaces)
        except (KubeError, msgspec.DecodeError):
            return
        for view in views:
            leases = lapsed.get(view.obj.namespace, [])
            if leases and not any(map(self._rest, leases)):
                # Later work shows that the Lease is only left over from an earlier installation.
                ended = max(lease.renewed for lease in leases) + _DURATION
                if view.controllers()[name] <= ended:
                    view.controllers_down.add(name)

    def _rest(self, lease: _Lease) -> float:
        """For how many more seconds it must stay as it is."""
        now = asyncio.get_running_loop().time()
        if lease.key not in self._seen or self._seen[lease.key][0] != lease.version:
            self._seen[lease.key] = lease.version, now
        return max(self._seen[lease.key][1] + _UNCHANGED_SECONDS - now, 0)

    async def _lapsed(self, name: str, namespaces: list[str]) -> dict[str, list[_Lease]]:
        """The Leases that cover each namespace, unless one of them looks held."""
        for_all = await self._named(name)
        if any(lease.looks_held(utc_now()) for lease in for_all):
            return {}
        covering = {ns: for_all + await self._named(f"{name}-{ns}", ns) for ns in namespaces}
        now = utc_now()
        return {ns: own for ns, own in covering.items() if not any(x.looks_held(now) for x in own)}

    async def _named(self, name: str, *nearby: str) -> list[_Lease]:
        """From wherever we are installed, or else from the likely places that the user may read."""
        # The watch cache answers, or etcd would be asked for the Lease of every node.
        query = {"fieldSelector": f"metadata.name={name}", "resourceVersion": "0"}
        leases: list[_Lease] = []
        for namespace in ("", _HOME_NAMESPACE, *nearby):
            try:
                leases += (await list_all(self._client, _LEASE, namespace, query))[0]
            except ApiError as error:
                if error.code != HTTPStatus.FORBIDDEN:
                    raise
            else:
                if not namespace:
                    break
        return leases
