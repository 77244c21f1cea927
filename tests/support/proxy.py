"""A loopback proxy in front of the API server, which can fail in the ways that a real one does."""

import asyncio
import contextlib
import json
import ssl
import threading

import aiohttp
from aiohttp import web

from plainserve.api import kinds
from plainserve_localcluster.processes import free_port


def status(code):
    return {"kind": "Status", "code": code, "message": f"injected {code}"}


class FaultyProxy:
    """A context manager. It speaks plain HTTP, and passes credentials through."""

    def __init__(self, plane, lagging=kinds.POD):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.requests = []
        self.answers = []
        """Status codes for the next requests, in place of the server's answers. None passes."""
        self.events = threading.Event()
        """While it is clear, the watches of the kind `lagging` fall behind."""
        self.events.set()
        self._lagging = lagging
        self._plane = plane
        self._watches = set()
        self._loop = asyncio.new_event_loop()

    def __enter__(self):
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._call(self._start())
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self):
        trust = ssl.create_default_context(cafile=self._plane.authority)
        connector = aiohttp.TCPConnector(ssl=trust, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        application = web.Application(client_max_size=2**23)
        application.router.add_route("*", "/{path:.*}", self._forward)
        self._runner = web.AppRunner(application, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    @property
    def open_watches(self):
        return len(self._watches)

    def end_watches(self, code=None):
        """Ends every watch with an ERROR event of that code, or else by dropping its connection."""

        async def end():
            while self._watches:
                watch = self._watches.pop()
                with contextlib.suppress(ConnectionError, RuntimeError):
                    if code:
                        await watch.response.write(
                            json.dumps({"type": "ERROR", "object": status(code)}).encode() + b"\n"
                        )
                    else:
                        watch.request.transport.abort()

        self._call(end())

    async def _forward(self, request):
        self.requests.append((request.method, request.path, dict(request.query)))
        if self.answers and (code := self.answers.pop(0)):
            return web.json_response(
                status(code), status=code, headers={"Retry-After": "1"} if code == 429 else {}
            )
        headers = {
            k: v
            for k, v in request.headers.items()
            if k.lower() in ("authorization", "content-type", "user-agent")
        }
        url, response = self._plane.cluster.url + request.raw_path, web.StreamResponse()
        watch = _Watch(request, response)
        may_lag = "watch" in request.query and request.path.endswith(f"/{self._lagging.plural}")
        try:
            async with self._session.request(
                request.method, url, headers=headers, data=await request.read()
            ) as answer:
                response.set_status(answer.status)
                response.content_type = answer.content_type
                await response.prepare(request)
                if "watch" in request.query:
                    self._watches.add(watch)
                async for chunk in answer.content.iter_any():
                    while may_lag and not self.events.is_set():
                        await asyncio.to_thread(self.events.wait, 1)
                    await response.write(chunk)
        except (aiohttp.ClientError, ConnectionError):
            if request.transport:
                request.transport.abort()
        finally:
            self._watches.discard(watch)
        return response


class _Watch:
    def __init__(self, request, response):
        self.request, self.response = request, response
