"""A mock of the kubelet's port-forward on loopback, and a stand-in for the engine behind it."""

import asyncio
import contextlib
import ssl
import threading

from aiohttp import web

from plainserve.api.kinds import Kind
from plainserve.api.meta import Object

NAME = "forwarding-node"

_NODES = Kind("v1", "Node", "nodes", Object)


class ForwardingNode:
    """A context manager. Each pod's port 8000 leads to the stand-in, and 8443 does with TLS."""

    def __init__(self, plane):
        self.replies = {}
        """By path, a status and a body. Other paths get 404."""
        self.requests = []
        self._cluster, self._ports, self._runners = plane.cluster, {}, []
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(plane.authority, plane.authority.with_suffix(".key"))
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._ports = {8000: self._serve(self._answer), 8443: self._serve(self._answer, self._tls)}
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._serve(self._forward, self._tls)}},
        }
        self._cluster.create(_NODES, "", {"metadata": {"name": NAME}, "status": status})
        return self

    def __exit__(self, *_):
        self._cluster.request("DELETE", _NODES.path("", NAME))
        for runner in self._runners:
            self._run(runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _serve(self, handler, tls=None):
        async def start():
            runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.1)
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
            self._runners.append(runner)
            return runner.addresses[0][1]

        return self._run(start())

    async def _answer(self, request):
        body = await request.json() if request.can_read_body else None
        self.requests.append((request.path, request.headers.get("Authorization"), body))
        status, reply = self.replies.get(request.path, (404, {}))
        if status is None:
            await asyncio.Event().wait()
        return web.json_response(reply, status=status)

    async def _forward(self, request):
        if not request.path.startswith("/portForward/"):
            return web.Response(status=404)
        websocket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await websocket.prepare(request)
        port = int(request.query["port"])
        for channel in (b"\0", b"\1"):
            await websocket.send_bytes(channel + port.to_bytes(2, "little"))
        if port not in self._ports:
            await websocket.send_bytes(b"\1error forwarding port: dial tcp: connection refused")
            return websocket
        reader, writer = await asyncio.open_connection("127.0.0.1", self._ports[port])

        async def send_back():
            with contextlib.suppress(OSError):
                while data := await reader.read(4096):
                    await websocket.send_bytes(b"\0" + data)

        sending = asyncio.create_task(send_back())
        async for message in websocket:
            writer.write(message.data[1:])
        sending.cancel()
        writer.close()
        return websocket
