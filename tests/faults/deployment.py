"""Two replicas of each service, wired as in a cluster, with a way to disturb every connection."""

import contextlib
import itertools
import socket
import threading

from plainserve_localcluster.processes import free_port, wait_until
from plainserve_localcluster.services import NAMES, Service
from tests.support.proxy import FaultyProxy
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


class Relay:
    """A loopback TCP relay that stands in for a Kubernetes Service, and can cut its connections.

    It is a context manager. Each new connection goes to the next backend.
    """

    def __init__(self, backends):
        self._listener = socket.create_server(("127.0.0.1", free_port()))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._backends = itertools.cycle(int(backend.rpartition(":")[2]) for backend in backends)
        self._sockets = set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._close(self._listener)
        self.cut()

    def cut(self):
        for connection in list(self._sockets):
            self._close(connection)

    def _close(self, connection):
        self._sockets.discard(connection)
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        connection.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(("127.0.0.1", next(self._backends)))
                except OSError:
                    client.close()
                    continue
                # Before anyone else can close them: an error here would end the relay.
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets |= {client, server}
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        self._close(source)
        self._close(sink)
