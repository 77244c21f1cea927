"""One connection to a pod's port, through the API server's WebSocket. No local port is opened.

Each message opens with its channel: 0 for data and 1 for errors. A channel's first message only
repeats the port.
"""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator

import aiohttp

from plainserve.api import kinds
from plainserve.kube.connection import Connection
from plainserve.kube.errors import ApiError, KubeError, UnreachableError
from plainserve.text.redaction import clean

_PROTOCOL = "v4.channel.k8s.io"
_DATA = b"\0"
_PORT_BYTES = 2
_PIECE_BYTES = 64 * 1024
_OPEN_SECONDS = 15


class PortForwardError(KubeError):
    """The node could not reach the port, or lost the connection to it."""


@contextlib.asynccontextmanager
async def port_forward(
    connection: Connection, namespace: str, pod: str, port: int
) -> AsyncIterator[socket.socket]:
    """A blocking socket, for a thread to use. Leaving the block ends that thread's reads."""
    websocket = await _open(connection, kinds.POD.path(namespace, pod, "portforward"), port)
    near, far = socket.socketpair()
    far.setblocking(False)
    errors: list[str] = []
    pumps = [
        asyncio.create_task(_send(far, websocket)),
        asyncio.create_task(_receive(websocket, far, errors)),
    ]
    try:
        yield near
    except OSError as error:
        if errors:
            raise PortForwardError(errors[0]) from error
        raise
    finally:
        for pump in pumps:
            pump.cancel()
        await asyncio.gather(*pumps, return_exceptions=True)
        far.close()
        near.close()
        await websocket.close()


async def _open(connection: Connection, path: str, port: int) -> aiohttp.ClientWebSocketResponse:
    try:
        async with asyncio.timeout(_OPEN_SECONDS):
            return await connection.websocket(path, {"ports": str(port)}, _PROTOCOL)
    except aiohttp.WSServerHandshakeError as error:
        raise ApiError(b"{}", error.status) from error
    except (aiohttp.ClientError, OSError) as error:
        detail = clean(str(error)) or "timed out"
        raise UnreachableError(
            f"cannot reach the cluster at {connection.host}: {detail}"
        ) from error


async def _send(source: socket.socket, websocket: aiohttp.ClientWebSocketResponse) -> None:
    while data := await asyncio.get_running_loop().sock_recv(source, _PIECE_BYTES):
        await websocket.send_bytes(_DATA + data)


async def _receive(
    websocket: aiohttp.ClientWebSocketResponse, sink: socket.socket, errors: list[str]
) -> None:
    opened: set[bytes] = set()
    try:
        async for message in websocket:
            if message.type is not aiohttp.WSMsgType.BINARY:
                break
            channel = message.data[:1]
            data = message.data[1 if channel in opened else 1 + _PORT_BYTES :]
            opened.add(channel)
            if channel == _DATA:
                await asyncio.get_running_loop().sock_sendall(sink, data)
            elif data:
                errors.append(data.decode(errors="replace"))
                break
    finally:
        sink.shutdown(socket.SHUT_WR)
