"""A service's two listeners: gRPC, with health and reflection, and HTTP for metrics and probes."""

import argparse
import asyncio
import contextlib
import logging
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import grpc
from aiohttp import web
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from plainserve.service import metrics
from plainserve.service.access import Access
from plainserve.service.flags import Address, bind_error
from plainserve.service.interceptors import RequestDecoder
from plainserve.service.queries import Context
from plainserve.service.streams import KEEPALIVE_MS

MAX_MESSAGE_BYTES = 4 * 1024 * 1024

_OPTIONS = [
    ("grpc.http2.min_ping_interval_without_data_ms", KEEPALIVE_MS // 2),
    ("grpc.keepalive_time_ms", KEEPALIVE_MS),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_concurrent_streams", 64),
    # A stream's token is checked when it opens, so no stream may last for ever.
    ("grpc.max_connection_age_ms", 3_600_000),
    ("grpc.max_connection_age_grace_ms", 10_000),
]

log = logging.getLogger(__name__)


class StartError(Exception):
    """The service cannot start. The text is one line for the operator."""


class _Health(health.aio.HealthServicer):
    async def List(self, request: object, context: Context) -> None:  # noqa: N802
        # The library lacks this method, and its stand-in would log a traceback for any caller.
        await context.abort(grpc.StatusCode.UNIMPLEMENTED, "use Check or Watch")


def _is_not_about_a_departed_caller(record: logging.LogRecord) -> bool:
    """gRPC logs an error if a caller goes away just as its answer is sent."""
    return not (record.exc_info and isinstance(record.exc_info[1], grpc.aio.InternalError))


def check_free(options: argparse.Namespace) -> None:
    for option in ("grpc_address", "metrics_address"):
        if error := bind_error(getattr(options, option)):
            raise _cannot_listen(option, getattr(options, option), error)


def _cannot_listen(option: str, address: Address, error: Exception) -> StartError:
    number = getattr(error, "errno", None) or 0
    detail = os.strerror(number).lower() if number > 0 else str(error)
    flag = "--" + option.replace("_", "-")
    return StartError(f"cannot listen on {address}: {detail}; choose another {flag}")


@contextlib.asynccontextmanager
async def http_server(address: Address, ready: asyncio.Event) -> AsyncIterator[None]:
    runner = web.AppRunner(
        metrics.http_application(ready.is_set), access_log=None, shutdown_timeout=1
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address).start()
        except OSError as error:
            raise _cannot_listen("metrics_address", address, error) from error
        yield
    finally:
        await runner.cleanup()


@contextlib.asynccontextmanager
async def grpc_server(
    options: argparse.Namespace,
    name: str,
    add_to_server: Callable[[grpc.aio.Server], None],
    access: Access,
) -> AsyncIterator[Callable[[], Awaitable[None]]]:
    """Runs the gRPC server. It yields a function that turns the health checks to SERVING."""
    # By default a second server shares a busy port in silence. Our own two listeners have to share
    # it, and then only `check_free` notices another.
    sharing = ("grpc.so_reuseport", int(bool(_beside_tls(options))))
    server = grpc.aio.server(options=[*_OPTIONS, sharing], interceptors=[RequestDecoder(), access])
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_not_about_a_departed_caller)
    add_to_server(server)
    checks = _Health()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)

    async def report(status: int) -> None:
        for service in ("", name):
            await checks.set(service, status)

    await report(health_pb2.HealthCheckResponse.NOT_SERVING)
    reflection.enable_server_reflection(
        [name, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    _listen(server, options)
    await server.start()
    try:
        yield lambda: report(health_pb2.HealthCheckResponse.SERVING)
    finally:
        await checks.enter_graceful_shutdown()
        # Streams never end by themselves; unary calls finish well within this.
        await server.stop(grace=0.2)


def _beside_tls(options: argparse.Namespace) -> list[Address]:
    """Where to serve without TLS too. Linux gives a connection to the most specific listener."""
    if not (options.plaintext_loopback and options.tls_cert_file):
        return []
    if options.grpc_address.is_loopback:
        raise StartError("--plaintext-loopback needs a --grpc-address that is not on loopback")
    # A pod may have no IPv6.
    hosts = (host for host in ("127.0.0.1", "::1") if bind_error(Address(host, 0)) is None)
    return [Address(host, options.grpc_address.port) for host in hosts]


def _listen(server: grpc.aio.Server, options: argparse.Namespace) -> None:
    address, files = options.grpc_address, (options.tls_cert_file, options.tls_key_file)
    if any(files) and not all(files):
        raise StartError("--tls-cert-file and --tls-key-file need each other")
    try:
        if all(files):
            server.add_secure_port(str(address), ReloadingCertificate(*files).credentials())
        else:
            server.add_insecure_port(str(address))
        for loopback in _beside_tls(options):
            server.add_insecure_port(str(loopback))
    except OSError as error:
        raise StartError(
            f"{files[0]} and {files[1]} are not a PEM certificate and its key: {error}"
        ) from error
    except RuntimeError as error:
        raise _cannot_listen("grpc_address", address, error) from error


class ReloadingCertificate:
    """A gRPC server's certificate and key, which follow their files without a restart."""

    def __init__(self, certificate: Path, key: Path) -> None:
        self._files = certificate, key
        self._seen: tuple[bytes, bytes] | None = None

    def credentials(self) -> grpc.ServerCredentials:
        """Raises OSError if the files are not a certificate and its key."""
        fetch: Any = self._fetch  # gRPC's type stubs leave out that it may return None
        return grpc.dynamic_ssl_server_credentials(self._load(self._read()), fetch)

    def _read(self) -> tuple[bytes, bytes]:
        certificate, key = self._files
        return key.read_bytes(), certificate.read_bytes()

    def _load(self, pair: tuple[bytes, bytes]) -> grpc.ServerCertificateConfiguration:
        self._seen = pair
        # gRPC does not report a mismatched pair, but ssl does. The password prevents a prompt.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*self._files, password="")
        return grpc.ssl_server_certificate_configuration([pair])

    def _fetch(self) -> grpc.ServerCertificateConfiguration | None:
        """gRPC calls it for each new connection. None keeps the certificate in use."""
        try:
            pair = self._read()
            return None if pair == self._seen else self._load(pair)
        except OSError as error:
            log.warning("keeping the old TLS certificate", extra={"error": str(error)})
            return None
