"""The three services and a simulated kubelet, at work in one namespace of a real control plane."""

import contextlib
import itertools
import json
import math
import re
import signal
import subprocess
from pathlib import Path

from plainserve.api import kinds, labels
from plainserve_localcluster.kubelet import OPENING_SECONDS, SimulatedKubelet
from plainserve_localcluster.processes import wait_until
from plainserve_localcluster.services import Service, Services, script
from tests.support import manifests
from tests.support.fork_server import ForkedProcess
from tests.support.models import Models, new_namespace

RECORDINGS = Path(__file__).resolve().parents[1] / "recordings"
TO_THE_END = math.inf
BACKLOGS = ("events_waiting", "progress_waiting", "status_writes_waiting", "queue_depth")

_sentinels = itertools.count()


def recording_by_tag(pod):
    tag = pod["spec"]["containers"][-1]["image"].rpartition(":")[2]
    return tag if (RECORDINGS / f"{tag}.jsonl").exists() else None


def metric(service, name, /, **wanted):
    """The sum of the samples that have these labels, or None if there are none."""
    return _sum_samples(service.http("/metrics") or "", name, wanted)


def _sum_samples(exposition, name, wanted):
    lines = re.findall(rf"^{name}(?:\{{(.*)\}})? (\S+)$", exposition, re.MULTILINE)
    values = [
        float(value)
        for text, value in lines
        if all(f'{k}="{v}"' in text for k, v in wanted.items())
    ]
    return sum(values) if values else None


def kubectl(plane, *arguments, stdin=None):
    command = [
        plane.programs / "kubectl",
        f"--kubeconfig={plane.kubeconfig}",
        f"--cache-dir={plane.directory / 'cache'}",
    ]
    return subprocess.run(
        [*command, *map(str, arguments)], input=stdin, capture_output=True, text=True, check=False
    )


class ForkedService(Service):
    """A service that starts quickly. Another program or PYTHONPATH is started in the usual way."""

    _starts = 0

    def _spawn(self):
        if self.command[0] != script(f"plainserve-{self.name}") or self.env.get("PYTHONPATH"):
            return super()._spawn()
        # Two servers take turns, so that a restart changes the order of sets, as a real one does.
        self._starts += 1
        module = f"plainserve_{self.name}.main"
        return ForkedProcess(module, self.command, self.env, self.log, self._starts % 2)


class Kubelet(SimulatedKubelet):
    def __init__(self, cluster, namespace):
        super().__init__(cluster, namespace, RECORDINGS, recording_by_tag)
        self.never_stops = set()
        """The UIDs of the pods whose deletion it does not finish."""
        self.trials = {}
        """By a ModelServing's name, what happens to its trials' pods instead of passing: the name
        of a recording, or a function of the pod."""

    def play_trial(self, pod):
        how = self.trials.get(pod["metadata"]["labels"][labels.TRIAL_OF], super().play_trial)
        if callable(how):
            how(pod)
        else:
            self.write(pod, self.states(pod, how)[-1])

    def _tend(self, pod):
        if pod["metadata"]["uid"] not in self.never_stops:
            super()._tend(pod)


class Stack(Models):
    def __init__(self, plane, namespace, services, kubelet):
        super().__init__(plane.cluster, namespace)
        self.plane, self.services, self.kubelet = plane, services, kubelet
        self._writes, self._audited_bytes = [], 0

    def play(self, pod, recording, seconds=OPENING_SECONDS):
        """Gives the pod the state that the recording had reached after that many seconds."""
        self.kubelet.write(pod, self.kubelet.states(pod, recording, seconds)[-1])

    def play_all(self, pod, recording, seconds=TO_THE_END):
        """Gives the pod each of the recording's states in turn."""
        for state in self.kubelet.states(pod, recording, seconds):
            self.kubelet.write(pod, state)

    def play_edited(self, pod, recording, edit, seconds=OPENING_SECONDS):
        state = self.kubelet.states(pod, recording, seconds)[-1]
        edit(state.status)
        self.kubelet.write(pod, state)

    def delete_pod(self, pod):
        self.delete(kinds.POD, pod["metadata"]["name"])

    def restart(self, service, how=signal.SIGKILL):
        service.stop(how)
        service.start()
        service.wait_ready()

    @contextlib.contextmanager
    def without(self, service):
        service.stop()
        yield
        service.start()
        service.wait_ready()

    def wait_streams(self):
        def connected():
            return metric(self.services.serving, "plainserve_stream_connected") == 2

        wait_until(connected, "both streams")

    def settle(self):
        """Returns once all three services have dealt with all that came before: their queues are
        in order, and a new model's failure has gone through each of them."""
        self.wait_streams()
        sentinel = self.create(
            manifests.booster(
                f"sentinel-{next(_sentinels)}", manifests.worker("image-not-found"), replicas=1
            )
        )
        sentinel.wait_reason("ImagePullFailed")
        sentinel.delete()
        self._drain()

    def writes(self):
        """The services' write requests so far, from the audit log, but for the sentinels'."""
        for entry in self._new_audit_entries():
            target, agent = entry.get("objectRef", {}), entry["userAgent"].partition("/")[0]
            ours = agent in ("plainserve-extractor", "plainserve-serving", "plainserve-booster")
            if (
                ours
                and target["resource"] != "leases"
                and not target.get("name", "").startswith("sentinel-")
            ):
                resource = "/".join(filter(None, (target["resource"], target.get("subresource"))))
                verb = "try" if "dryRun" in entry["requestURI"] else entry["verb"]
                self._writes.append(
                    (agent.removeprefix("plainserve-"), verb, resource, target.get("name", ""))
                )
        return list(self._writes)

    def _new_audit_entries(self):
        """Those of this namespace. The log is shared with earlier tests, and grows large."""
        with self.plane.audit_log.open("rb") as log:
            log.seek(self._audited_bytes)
            lines = [line for line in log if line.endswith(b"\n")]
        self._audited_bytes += sum(map(len, lines))
        return [json.loads(line) for line in lines if self.namespace.encode() in line]

    @contextlib.contextmanager
    def no_writes(self):
        self.settle()
        before = len(self.writes())
        yield
        self.settle()
        writes = self.writes()[before:]
        assert not writes, writes

    def _drain(self):
        def drained(service):
            exposition = service.http("/metrics") or ""
            return not any(_sum_samples(exposition, f"plainserve_{name}", {}) for name in BACKLOGS)

        wait_until(
            lambda: all(map(drained, self.services.all.values())), "the backlogs to be written"
        )


@contextlib.contextmanager
def running_stack(plane, logs, namespace_labels=None, **own_flags):
    """`own_flags` has further flags by service, such as extractor=["--stall-seconds=1"]."""
    namespace = new_namespace(plane.cluster, namespace_labels)
    flags = [f"--namespace={namespace}"]
    with (
        Services(plane.kubeconfig, logs, flags, own_flags, ForkedService) as services,
        Kubelet(plane.cluster, namespace) as kubelet,
    ):
        stack = Stack(plane, namespace, services, kubelet)
        stack.wait_streams()
        yield stack
        stack.close()
    for name in services.all:
        _, found, rest = (logs / f"{name}.log").read_text().partition("Traceback")
        assert not found, f"{name} logged a {found}{rest[:2500]}"
