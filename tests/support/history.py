"""Records every state of some kinds of object, so that a test can say what never happened."""

import contextlib
import threading

from plainserve.kube.errors import KubeError
from plainserve_localcluster.processes import wait_until


class History:
    def __init__(self, cluster, namespace, kind):
        self.events = []
        self._cluster, self._namespace, self._kind = cluster, namespace, kind
        self._version = self._list()["metadata"]["resourceVersion"]
        self._stopping = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self):
        self._stopping.set()

    def _list(self):
        return self._cluster.request("GET", self._kind.path(self._namespace))

    def _run(self):
        while not self._stopping.wait(0.05):
            with contextlib.suppress(KubeError):
                for event in self._cluster.watch(self._kind, self._namespace, self._version, 10):
                    if event["type"] == "ERROR":  # the API server was restarted
                        self._relist()
                        break
                    self.events.append(event)
                    self._version = event["object"]["metadata"]["resourceVersion"]

    def _relist(self):
        listed = self._list()
        self.events += [{"type": "MODIFIED", "object": item} for item in listed["items"]]
        self._version = listed["metadata"]["resourceVersion"]

    def caught_up(self):
        """The events so far, once they include everything that is stored now."""
        versions = [int(item["metadata"]["resourceVersion"]) for item in self._list()["items"]]
        seen = {int(e["object"]["metadata"]["resourceVersion"]) for e in self.events}
        wait_until(
            lambda: seen >= set(versions) or int(self._version) >= max(versions), "the watch"
        )
        return list(self.events)

    def of(self, name):
        return [e["object"] for e in self.caught_up() if e["object"]["metadata"]["name"] == name]
