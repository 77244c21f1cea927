"""A node whose only part is a stand-in for the kubelet's log endpoint, on loopback."""

import contextlib
import ssl
from collections.abc import AsyncIterator, Callable, Iterable
from datetime import datetime

from aiohttp import web

from benchmarks.rig import NAMESPACE, POD, Rig, each
from plainserve.api.meta import timestamp, utc_now
from plainserve_localcluster.processes import free_port


@contextlib.asynccontextmanager
async def node_with_logs(
    rig: Rig,
    pods: Iterable[str],
    lines: Callable[[web.Request], Iterable[str]],
    written_at: datetime | None = None,
) -> AsyncIterator[None]:
    """Binds the pods to a new node, on which `lines` gives every container's log.

    The lines are as new as each request, unless `written_at` is given.
    """

    async def log(request: web.Request) -> web.Response:
        stamp = timestamp(written_at or utc_now())
        return web.Response(text="".join(f"{stamp} {line}\n" for line in lines(request)))

    async def bind(pod: str) -> None:
        binding = {"metadata": {"name": pod}, "target": {"name": name}}
        await rig.client.request("POST", POD.path(NAMESPACE, pod, "binding"), None, binding)

    application, port, (name,) = web.Application(), free_port(), rig.fresh_names(1)
    application.router.add_get("/containerLogs/{rest:.*}", log)
    runner, tls = web.AppRunner(application), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(rig.plane.authority, rig.plane.authority.with_suffix(".key"))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }
    await rig.client.request(
        "POST", "/api/v1/nodes", None, {"metadata": {"name": name}, "status": status}
    )
    try:
        await each(pods, bind)
        yield
    finally:
        await runner.cleanup()
