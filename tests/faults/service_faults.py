"""Faults of the services and their connections.

Each is a context manager, inside which the fleet goes on failing and recovering.
"""

import contextlib
import re
import signal
from datetime import UTC, datetime

from plainserve_localcluster.processes import wait_until
from tests.faults.deployment import ELECTING
from tests.support.stack import metric

TAKEOVER_LIMITS = {"SIGKILL": 20, "SIGTERM": 3, "SIGSTOP": 20}


class ServiceFaults:
    def __init__(self, deployment, random):
        self._deployment, self._random = deployment, random
        self.takeovers = {name: [] for name in TAKEOVER_LIMITS}
        """The seconds from each signal to a leader until its standby led."""

    def all(self):
        return [
            self.kill_a_leader,
            self.stop_a_leader,
            self.freeze_a_leader,
            self.freeze_briefly,
            self.kill_the_extractor,
            self.freeze_the_extractor,
            self.restart_the_api_server,
            self.cut_the_streams,
            self.expire_the_watches,
            self.answer_429,
        ]

    @contextlib.contextmanager
    def _deposed(self, how):
        leader, standby = self._deployment.leader_and_standby(self._random.choice(ELECTING))
        began = datetime.now(UTC)
        leader.send_signal(how)
        yield leader
        wait_until(lambda: metric(standby, "plainserve_leader"), "the standby to lead")
        # By its log, since we may have been busy with the fleet when it happened.
        led = re.findall(r"^(\S+) INFO leading$", standby.log.read_text(), re.MULTILINE)[-1]
        seconds = (datetime.fromisoformat(led) - began).total_seconds()
        assert seconds > 0
        self.takeovers[how.name].append(seconds)

    @contextlib.contextmanager
    def _restarted(self, how):
        with self._deposed(how) as leader:
            yield
        leader.stop()
        leader.start()
        leader.wait_ready()

    def kill_a_leader(self):
        return self._restarted(signal.SIGKILL)

    def stop_a_leader(self):
        return self._restarted(signal.SIGTERM)

    @contextlib.contextmanager
    def freeze_a_leader(self):
        with self._deposed(signal.SIGSTOP) as leader:
            yield
        sent, losses = len(leader.proxy.requests), leader.log.read_text().count("lost the Lease")
        leader.send_signal(signal.SIGCONT)
        wait_until(lambda: leader.log.read_text().count("lost the Lease") > losses, "it to notice")
        wait_until(lambda: len(leader.proxy.requests) > sent + 2, "it to wait for the Lease again")
        writes = [request for request in leader.proxy.requests[sent:] if request[0] != "GET"]
        assert not writes, f"a deposed leader wrote: {writes}"

    @contextlib.contextmanager
    def _frozen(self, replica):
        replica.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            replica.send_signal(signal.SIGCONT)

    def freeze_briefly(self):
        return self._frozen(self._deployment.leader_and_standby(self._random.choice(ELECTING))[0])

    @contextlib.contextmanager
    def freeze_the_extractor(self):
        frozen = self._deployment.extractor_in_use()
        (other,) = set(self._deployment.replicas["extractor"]) - {frozen}
        with self._frozen(frozen):
            yield
            wait_until(
                lambda: metric(other, "plainserve_stream_connected"), "serving to turn to the other"
            )

    @contextlib.contextmanager
    def kill_the_extractor(self):
        extractor = self._deployment.extractor_in_use()
        extractor.stop(signal.SIGKILL)
        yield
        extractor.start()
        extractor.wait_ready()

    @contextlib.contextmanager
    def restart_the_api_server(self):
        self._deployment.plane.api_server.stop(signal.SIGKILL)
        self._deployment.plane.start_api_server()
        yield

    @contextlib.contextmanager
    def _around(self, disturb):
        disturb()
        yield
        disturb()

    def cut_the_streams(self):
        return self._around(lambda: [relay.cut() for relay in self._deployment.relays.values()])

    def expire_the_watches(self):
        return self._around(
            lambda: [
                r.proxy.end_watches(self._random.choice([410, None]))
                for r in self._deployment.all()
            ]
        )

    @contextlib.contextmanager
    def answer_429(self):
        for replica in self._deployment.all():
            replica.proxy.answers += [self._random.choice([429, 429, None]) for _ in range(8)]
            replica.proxy.end_watches()
        yield
        for replica in self._deployment.all():
            # An idle extractor would keep some for its next start, which is another fault.
            replica.proxy.answers.clear()
