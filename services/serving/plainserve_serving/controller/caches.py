"""The informers that serving reads."""

from collections.abc import Callable
from typing import Any, TypeVar

from plainserve.adapters.membership import is_trial
from plainserve.api import kinds, labels
from plainserve.api.meta import Key, Object
from plainserve.api.pod import Pod
from plainserve.kube.client import Client
from plainserve.kube.controller import Controller
from plainserve.kube.crd_watcher import CrdWatcher, OptionalInformer
from plainserve.kube.informer import Informer
from plainserve.kube.store import Store
from plainserve.service.leadership import Cache
from plainserve_serving.planner.child_index import Cached

T = TypeVar("T", bound=Object)

# The extractor sees the same event, and its report starts a reconcile sooner. Without the pause
# we would first write a generic reason, and the true one would have to wait for that write.
_AWAIT_REPORT_SECONDS = 0.25


def serving_key(child: Object) -> Key:
    """By its owner if it has one, since a label is easily changed."""
    owner = child.controller
    if owner is not None and owner.kind == kinds.MODEL_SERVING.name:
        return child.namespace, owner.name
    return child.namespace, child.metadata.labels.get(labels.SERVING_NAME, "")


def trial_key(pod: Pod) -> Key | None:
    return (pod.namespace, pod.metadata.labels[labels.TRIAL_OF]) if is_trial(pod) else None


class Caches:
    """ModelServings, the objects that carry the label of one, and the pods of their trials."""

    def __init__(self, client: Client, namespace: str) -> None:
        def children(kind: kinds.Kind[T]) -> Informer[T]:
            return Informer(
                client,
                kind,
                namespace=namespace,
                labels=labels.SERVING_NAME,
                parent_of=serving_key,
            )

        self.definition = CrdWatcher(client, kinds.MODEL_SERVING)
        self.servings = Informer(client, kinds.MODEL_SERVING, namespace=namespace)
        self.pods = children(kinds.POD)
        self.services = children(kinds.SERVICE)
        self.revisions = children(kinds.CONTROLLER_REVISION)
        self.pod_groups = OptionalInformer(client, children(kinds.POD_GROUP))
        self._children: dict[str, Store[Any]] = {
            informer.kind.name: informer.store
            for informer in (self.pods, self.services, self.revisions, self.pod_groups)
        }
        # The UIDs of the objects that we have deleted, and whether with force. A stale cache must
        # not cause a second request.
        self._deletions_sent: dict[str, bool] = {}
        for store in self._children.values():
            store.on_change(self._on_removal)
        self.on_pod_deleted: Callable[[Pod], None] = lambda _: None
        """Called when a terminating pod has gone, and not when a pod only loses its label."""
        self.trial_pods = Informer(
            client, kinds.POD, namespace=namespace, labels=labels.TRIAL_OF, parent_of=trial_key
        )
        self.trial_pods.store.on_change(self._on_trial_pod)
        self.on_trial_change: Callable[[Key], None] = lambda _: None

    def all(self) -> list[Cache]:
        return [
            self.definition,
            self.servings,
            self.pods,
            self.services,
            self.revisions,
            self.pod_groups,
            self.trial_pods,
        ]

    def store(self, kind: kinds.Kind[T]) -> Store[T]:
        return self._children[kind.name]

    def remember_write(self, kind: kinds.Kind[T], obj: T) -> bool:
        """False if the object lacks the label that we watch, as after a webhook removed it."""
        if watched := labels.SERVING_NAME in obj.metadata.labels:
            self.store(kind).remember_write(obj)
        return watched

    def note_deletion(self, kind: kinds.Kind[Object], obj: Object, *, force: bool) -> None:
        cached = self.store(kind).get(obj.key)
        if cached is not None and cached.uid == obj.uid:
            self._deletions_sent[obj.uid] = force

    def deletion_sent(self, obj: Object, *, force: bool = False) -> bool:
        return obj.uid in self._deletions_sent and self._deletions_sent[obj.uid] >= force

    def _on_removal(self, old: Object | None, new: Object | None) -> None:
        if old is not None and new is None:
            self._deletions_sent.pop(old.uid, None)
            if isinstance(old, Pod) and old.terminating:
                self.on_pod_deleted(old)

    def _on_trial_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and new is None:
            self._deletions_sent.pop(old.uid, None)
        if (pod := new or old) and (key := trial_key(pod)):
            self.on_trial_change(key)

    def note_trial_deletion(self, pod: Pod) -> None:
        cached = self.trial_pods.store.get(pod.key)
        if cached is not None and cached.uid == pod.uid:
            self._deletions_sent[pod.uid] = True

    def children_of(self, key: Key) -> Cached:
        return {kind: store.children(key) for kind, store in self._children.items()}

    @property
    def has_sub_groups(self) -> bool:
        """The cluster's Volcano can schedule the roles of a group apart."""
        return self.pod_groups.definition.has_field("spec", "subGroupPolicy")

    def notify(self, controller: Controller, *, of_all_children: bool) -> None:
        """Has a model reconciled when it, its CRD or a pod changes, or else any of its children."""

        def enqueue_all() -> None:
            for serving in self.servings.store.all():
                controller.add(serving.key)

        def on_pod(old: Pod | None, new: Pod | None) -> None:
            pause = _AWAIT_REPORT_SECONDS if new and not (new.ready or new.terminating) else 0
            for pod in filter(None, (old, new)):
                controller.add(serving_key(pod), pause)

        self.servings.store.on_key_change(lambda serving: serving.key, controller.add)
        self.definition.on_change(enqueue_all)
        self.pods.store.on_change(on_pod)
        if of_all_children:
            for informer in (self.services, self.revisions, self.pod_groups):
                informer.store.on_key_change(serving_key, controller.add)
            self.pod_groups.on_definition_change(enqueue_all)
