"""Reads the models that are asked for, and their pods, and notes what it may not read."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import TypeVar

import msgspec

from plainserve.api import kinds
from plainserve.api.kinds import Kind
from plainserve.api.labels import MODEL_UID
from plainserve.api.meta import Key, Object, ObjectWithSpec
from plainserve.api.pod import Pod
from plainserve.kube.client import Client
from plainserve.kube.errors import ApiError
from plainserve.kube.informer import list_all
from plainserve_cli.commands.why.adapters import ADAPTERS
from plainserve_cli.commands.why.adapters.base import Adapter, View
from plainserve_cli.commands.why.options import Options
from plainserve_cli.commands.why.refusals import WORKLOAD_EVENT

T = TypeVar("T", bound=Object)

_LONGEST_LABEL = 63
# Otherwise an older cluster reads every pod of the namespace from etcd. This list has no pages.
_FROM_WATCH_CACHE = {"resourceVersion": "0"}
_NAMESPACE = Kind("v1", "Namespace", "namespaces", Object)


class ModelLoader:
    """Reads the models from the cluster once, with their children and their pods."""

    def __init__(self, client: Client, options: Options) -> None:
        self._client = client
        self._options = options
        asked = options.namespace or client.connection.context_namespace
        self._namespace = "" if options.everywhere else asked
        self._forbidden: list[str] = []
        self.place = f"namespace {self._namespace}" if self._namespace else "any namespace"

    @property
    def forbidden(self) -> str:
        """What could not be read, and where. It is empty if all could."""
        where = f"in {self.place}" if self._namespace else "across namespaces"
        return f"{', '.join(sorted(set(self._forbidden)))} {where}" if self._forbidden else ""

    async def namespace_exists(self) -> bool | None:
        """None if the user may not know."""
        try:
            return not self._namespace or bool(
                await self._client.get(_NAMESPACE, "", self._namespace)
            )
        except ApiError as error:
            if error.code != HTTPStatus.FORBIDDEN:
                raise
            return None

    async def load(self) -> list[View]:
        views = await self._attach_children(await self._models())
        alike: dict[tuple[str, ...], list[View]] = defaultdict(list)
        for view in views:
            if (labels := (view.child or view).pod_labels()) is not None:
                alike[tuple(labels)].append(view)
        for keys, group in alike.items():
            await self._attach_pods(group, keys)
        if self._options.read_logs:
            await self._attach_events(views)
        await self._attach_services([view for view in views if view.service_name()])
        return sorted(views, key=lambda view: view.obj.key)

    async def _models(self) -> list[View]:
        wanted, name = self._options.adapters, self._options.name
        lists = await asyncio.gather(*(self._views(adapter, name) for adapter in wanted))
        views = [view for found in lists for view in found]
        if views and name:
            self._forbidden.clear()  # it was found, so the other kinds do not matter
        return views

    async def _attach_children(self, views: list[View]) -> list[View]:
        """Returns the views without the children, which are shown as part of their parents."""
        parents = {view.obj.uid: view for view in views if view.child_kind}
        candidates = views
        if self._options.name:
            candidates = [c for parent in parents.values() for c in await self._near(parent)]
        for child in candidates:
            for owner in child.obj.metadata.owner_references:
                parent = parents.get(owner.uid)
                if parent and parent.child_kind == child.kind.name and not child.obj.terminating:
                    parent.child = child
        children = {view.child.obj.uid for view in views if view.child}
        return [view for view in views if view.obj.uid not in children]

    async def _near(self, parent: View) -> list[View]:
        """Views among which its child is. Only one that lost its label costs a whole list."""
        adapter = ADAPTERS[parent.child_kind]
        selector = {"labelSelector": f"{MODEL_UID}={parent.obj.uid}"}
        labelled = await self._read(adapter.kind, selector=selector)
        if any(obj.is_controlled_by(parent.obj.uid) and not obj.terminating for obj in labelled):
            return [adapter(obj) for obj in labelled]
        return await self._views(adapter)

    async def _attach_pods(self, views: Sequence[View], keys: Sequence[str]) -> None:
        """One list serves all the models that select their pods by the same label keys."""
        owners = [view.child or view for view in views]
        wanted = [owner.pod_labels() or {} for owner in owners]
        first = wanted[0]
        exact = len(views) == 1 and all(len(v) <= _LONGEST_LABEL for v in first.values())
        selector = ",".join(f"{key}={first[key]}" if exact else key for key in keys)
        query = {"labelSelector": selector} | (_FROM_WATCH_CACHE if exact else {})
        pods = await self._read(kinds.POD, selector=query)
        if kinds.POD.plural in self._forbidden:
            return
        labelled: dict[tuple[str, ...], list[Pod]] = defaultdict(list)
        for pod in pods:
            labelled[pod.namespace, *(pod.metadata.labels[key] for key in keys)].append(pod)
        for view, owner, labels in zip(views, owners, wanted, strict=True):
            view.pods = owner.own_pods(labelled[owner.obj.namespace, *labels.values()])

    async def _attach_events(self, views: Sequence[View]) -> None:
        asking: dict[str, list[View]] = defaultdict(list)
        for view in views:
            for fields in view.wanted_events():
                asking[fields].append(view)
        for fields, group in asking.items():
            events = await self._read(WORKLOAD_EVENT, selector={"fieldSelector": fields})
            for view in group:
                view.events += [e for e in events if e.namespace == view.obj.namespace]

    async def _attach_services(self, views: Sequence[View]) -> None:
        """One list finds those that have their label. The answer stands without them."""
        found: dict[Key, ObjectWithSpec] = {}
        try:
            if len(views) > 1:
                selector = {"labelSelector": MODEL_UID}
                listed, _ = await list_all(self._client, kinds.SERVICE, self._namespace, selector)
                found = {service.key: service for service in listed}
            for view in views:
                key = view.obj.namespace, view.service_name()
                service = found.get(key) or await self._client.get(kinds.SERVICE, *key)
                view.services = [service] if service else []
        except ApiError as error:
            if error.code != HTTPStatus.FORBIDDEN:
                raise

    async def _views(self, adapter: Adapter, name: str = "") -> list[View]:
        return [adapter(obj) for obj in await self._read(adapter.kind, name)]

    async def _read(
        self, kind: Kind[T], name: str = "", selector: Mapping[str, str] | None = None
    ) -> list[T]:
        try:
            if name and self._namespace:
                found = await self._client.get(kind, self._namespace, name)
                return [found] if found else []
            selector = {"fieldSelector": f"metadata.name={name}"} if name else selector
            objects, _ = await list_all(self._client, kind, self._namespace, selector)
        except ApiError as error:
            if not error.not_found and error.code != HTTPStatus.FORBIDDEN:
                raise
            # Authorisation comes first, so a kind that is not installed is forbidden too.
            if not error.not_found and await self._is_installed(kind):
                self._forbidden.append(kind.plural)
            return []
        return objects

    async def _is_installed(self, kind: Kind[Object]) -> bool:
        try:
            body = await self._client.request("GET", kind.path().rpartition("/")[0])
        except ApiError as error:
            return not error.not_found
        resources = msgspec.json.decode(body).get("resources", ())
        return any(resource["name"] == kind.plural for resource in resources)
