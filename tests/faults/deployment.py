"""Two replicas of each service, wired as in a cluster, with a way to disturb every connection."""

import contextlib

from plainserve_localcluster.processes import wait_until
from plainserve_localcluster.services import NAMES, Service
from tests.support.proxy import FaultyProxy
from tests.support.relay import Relay
from tests.support.stack import metric

ELECTING = ("serving", "booster")


class Deployment(contextlib.ExitStack):
    def __init__(self, plane, directory):
        super().__init__()
        self.plane = plane
        self.replicas = {
            name: [self._replica(name, directory / f"{name}-{n}") for n in range(2)]
            for name in NAMES
        }
        self.relays = {
            name: self.enter_context(Relay([r.grpc_address for r in self.replicas[name]]))
            for name in ("extractor", "booster")
        }
        for replica in self.replicas["serving"]:
            replica.command += [
                f"--{name}-address={relay.address}" for name, relay in self.relays.items()
            ]

    def _replica(self, name, directory):
        directory.mkdir()
        proxy = self.enter_context(FaultyProxy(self.plane))
        self.plane.write_kubeconfig(directory / "kubeconfig", url=proxy.url)
        # As on two machines: a name of its own keeps the other from seeing that it has died.
        flags = [f"--identity={directory.name}"] if name in ELECTING else []
        replica = Service(name, directory / "kubeconfig", directory, flags)
        replica.proxy = proxy
        self.callback(replica.stop)
        return replica

    def all(self):
        return [replica for pair in self.replicas.values() for replica in pair]

    def start(self):
        for replica in self.all():
            replica.start()
        for replica in self.all():
            replica.wait_ready()

    def leader_and_standby(self, name):
        def roles():
            leading = [metric(replica, "plainserve_leader") for replica in self.replicas[name]]
            assert leading != [1, 1] or metric(self.replicas[name][0], "plainserve_leader") == 0, (
                "two leaders"
            )
            return {(1, 0): self.replicas[name], (0, 1): self.replicas[name][::-1]}.get(
                tuple(leading)
            )

        return wait_until(roles, f"one leader of {name}")

    def extractor_in_use(self):
        def streaming():
            return next(
                (r for r in self.replicas["extractor"] if metric(r, "plainserve_stream_connected")),
                None,
            )

        return wait_until(streaming, "serving's stream")

    def wait_streams(self):
        """Serving's leader has a stream from an extractor, and one to the booster's leader."""

        def connected():
            serving, booster = (self.leader_and_standby(name)[0] for name in ELECTING)
            return metric(serving, "plainserve_stream_connected") == 2 and metric(
                booster, "plainserve_stream_connected"
            )

        wait_until(connected, "both streams")
