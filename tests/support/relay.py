"""A loopback TCP relay that stands in for a Kubernetes Service, and can cut its connections."""

import contextlib
import itertools
import socket
import threading

from plainserve_localcluster.processes import free_port


class Relay:
    """A context manager. Each new connection goes to the next backend."""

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
