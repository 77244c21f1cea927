"""A ModelServing's objects that our watches do not show: they lack its label, or are too new."""

import asyncio
from collections import defaultdict

from plainserve.api import kinds, labels, names
from plainserve.api.kinds import ModelServing
from plainserve.api.meta import Key, Object
from plainserve.api.pod import Pod
from plainserve.kube.client import Client
from plainserve.kube.informer import list_all
from plainserve_serving.planner.child_index import Cached, ChildIndex


class UnlabelledPods:
    """The models' pods that lost their label before this term began.

    To find them takes a list of all other workloads' pods, so a namespace is searched only once.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._found: dict[str, list[Pod]] = {}
        self._searches: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def of(self, serving: ModelServing) -> list[Pod]:
        # A trial's pod has the model as its owner too.
        selector = {"labelSelector": f"!{labels.SERVING_NAME},!{labels.TRIAL_OF}"}
        namespace = serving.namespace
        async with self._searches[namespace]:
            if namespace not in self._found:
                pods, _ = await list_all(self._client, kinds.POD, namespace, selector)
                self._found[namespace] = [
                    pod
                    for pod in pods
                    if pod.controller and pod.controller.kind == kinds.MODEL_SERVING.name
                ]
        return [pod for pod in self._found[namespace] if pod.is_controlled_by(serving.uid)]


class UnlabelledChildren:
    """They are read anew for each reconcile, until the label has been put back."""

    def __init__(self) -> None:
        self._uids: dict[tuple[kinds.Kind[Object], str], str] = {}
        self._has_searched = self._has_listed_revisions = False

    def __bool__(self) -> bool:
        return bool(self._uids)

    def __contains__(self, obj: Object) -> bool:
        return obj.uid in self._uids.values()

    def add(self, kind: kinds.Kind[Object], obj: Object) -> None:
        self._uids[kind, obj.name] = obj.uid

    async def search(
        self, unlabelled: UnlabelledPods, serving: ModelServing, children: ChildIndex
    ) -> bool:
        """Once, if the stored status counts more than there is. True if it has found a pod.

        After a restart, the names of the pods that have left the watch are not known.
        """
        if self._has_searched:
            return False
        status, pods, found = serving.status, children.pods(), []
        replicas = sum(role.replicas or 0 for role in status.components.values())
        lacks_group = len({slot.group for slot in pods}) < (status.replicas or 0)
        if lacks_group or len({slot[:3] for slot in pods}) < replicas:
            found = await unlabelled.of(serving)
        for pod in found:
            self.add(kinds.POD, pod)
        self._has_searched = True
        return bool(found)

    async def find_revisions(
        self, client: Client, serving: ModelServing, children: ChildIndex
    ) -> bool:
        """Once, for a model with no status. True if the watch has yet to show some of them.

        Such a model may have been restored, and a plan without its records would replace them.
        """
        # A name that fits no label has never had a revision, and the selector would be refused.
        is_too_long = len(serving.name) > names.MAX_LABEL_LENGTH
        if self._has_listed_revisions or serving.status.conditions or is_too_long:
            return False
        kind, query = kinds.CONTROLLER_REVISION, f"{labels.SERVING_NAME}={serving.name}"
        live, _ = await list_all(client, kind, serving.namespace, {"labelSelector": query})
        known = children.of_kind(kind)
        unseen = [r for r in live if r.name not in known and children.includes(kind.name, r)]
        for revision in unseen:
            self.add(kind, revision)
        self._has_listed_revisions = True
        return bool(unseen)

    async def merge_with_cache(self, cached: Cached, client: Client, key: Key) -> Cached:
        """The cached objects together with the unlabelled ones."""
        merged = dict(cached)
        for (kind, name), uid in list(self._uids.items()):
            live = await client.get(kind, key[0], name)
            if live is None or live.uid != uid or any(o.uid == uid for o in merged[kind.name]):
                del self._uids[kind, name]
            else:
                merged[kind.name] = [*merged[kind.name], live]
        return merged
