"""What operators and admission layers do to a cluster.

Each is a context manager, inside which the fleet goes on failing and recovering. Before it lets go,
it checks that the statuses are true while the fault lasts.
"""

import contextlib

from plainserve.api import kinds
from plainserve_localcluster.processes import wait_until
from tests.support import webhook
from tests.support.status_rules import main_condition
from tests.support.webhook import Webhook

FINALIZER = "example.com/hold"


def wait_named(model, text):
    model.wait(lambda obj: text in main_condition(obj)["message"], f"the words {text!r}", 90)


class ClusterFaults:
    def __init__(self, stack, fleet, random):
        self._stack, self._fleet, self._random = stack, fleet, random

    def all(self):
        return [
            self.strip_labels_and_owners,
            self.hold_pods_with_finalizers,
            self.hang_a_webhook,
            self.fail_a_webhook,
            self.tighten_a_quota,
            self.make_specs_invalid,
        ]

    @contextlib.contextmanager
    def strip_labels_and_owners(self):
        pods = [self._random.choice(list(m.pods().values())) for m in self._fleet.disturb(4)]
        for pod in pods:
            label = self._random.choice(sorted(pod["metadata"]["labels"]))
            losses = [{"labels": {label: None}}, {"labels": None}, {"ownerReferences": None}]
            self._stack.patch(kinds.POD, pod, {"metadata": self._random.choice(losses)})
        yield

        def is_repaired(pod):
            now = self._stack.get(kinds.POD, pod["metadata"]["name"])["metadata"]
            return all(now.get(f) == pod["metadata"][f] for f in ("labels", "ownerReferences"))

        wait_until(lambda: all(map(is_repaired, pods)), "the repairs")

    @contextlib.contextmanager
    def hold_pods_with_finalizers(self):
        pod = self._fleet.recovering.wait_pod(f"1-leader-0-{self._random.randrange(2)}")
        self._stack.patch(kinds.POD, pod, {"metadata": {"finalizers": [FINALIZER]}})
        yield
        self._fleet.check_statuses()
        wait_named(self._fleet.recovering, FINALIZER)
        self._stack.patch(kinds.POD, pod, {"metadata": {"finalizers": None}})

    @contextlib.contextmanager
    def hang_a_webhook(self):
        with Webhook(self._stack.plane, self._stack.namespace) as hook:
            hook.answer = hook.hang
            yield
            wait_until(lambda: hook.hanging, "recovery to meet the webhook")
            self._fleet.churn()
            self._fleet.check_statuses()

    @contextlib.contextmanager
    def fail_a_webhook(self):
        recovering = self._fleet.recovering
        with Webhook(self._stack.plane, self._stack.namespace, webhook.fail):
            yield
            self._fleet.check_statuses()
            wait_named(recovering, "failed calling webhook")
            assert f"{recovering.name}-1-leader-0-0" not in recovering.deleted_pods()

    @contextlib.contextmanager
    def tighten_a_quota(self):
        # Of the two pods that recovery deletes, at most one can come back.
        room = len(self._stack.list(kinds.POD)) - self._random.choice([1, 2, 10])
        with self._stack.quota({"pods": room}):
            yield
            self._fleet.check_statuses()
            wait_named(self._fleet.recovering, "exceeded quota")

    @contextlib.contextmanager
    def make_specs_invalid(self):
        boosters, recovering = self._fleet.disturb(4), self._fleet.recovering
        for model in boosters:
            model.set("backend/workers/0/config", {"port": "none"})
        recovering.set("replicas", 100_000)
        recovering.wait_reason("InvalidSpec")
        yield
        self._fleet.check_statuses(invalid=boosters)
        self._fleet.wait_recovered()
        for model in boosters:
            model.patch([{"op": "remove", "path": "/spec/backend/workers/0/config"}])
        recovering.set("replicas", 2)
