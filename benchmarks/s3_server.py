"""A real S3 server on loopback: SeaweedFS, from conda-forge."""

import contextlib
import json
import signal
from collections.abc import Iterator
from pathlib import Path

import urllib3
from obstore.store import S3Store

from plainserve_localcluster import binaries
from plainserve_localcluster.processes import Process, free_port

ACCESS_KEY, SECRET_KEY = "reader", "secret-of-the-reader"
BUCKET = "models"


@contextlib.contextmanager
def running_s3(directory: Path) -> Iterator[tuple[str, S3Store]]:
    """Yields its endpoint, and a client for its one bucket."""
    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {
        "name": "reader",
        "credentials": keys,
        "actions": ["Admin", "Read", "List", "Write"],
    }
    (directory / "identities.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    command = [
        str(binaries.install(["seaweedfs==4.18"]) / "weed"),
        *("server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
        *("-master.telemetry=false", "-master.raftHashicorp", "-master.electionTimeout=1s"),
        *("-master.volumeSizeLimitMB=1024", "-volume.max=100", "-volume.minFreeSpace=0"),
        f"-dir={directory}",
        f"-s3.config={directory / 'identities.json'}",
        *(f"-{flag}={port}" for flag, port in ports.items()),
    ]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    store = S3Store(
        BUCKET,
        endpoint=endpoint,
        access_key_id=ACCESS_KEY,
        secret_access_key=SECRET_KEY,
        client_options={"allow_http": True},
    )

    def answers() -> bool:
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            return bool(urllib3.request("GET", endpoint, retries=False, timeout=5).status)
        return False

    server = Process(command, directory / "s3.log", env={})
    server.start()
    try:
        server.wait_for(answers)
        store.put("ready", b"The first upload makes the bucket.")
        yield endpoint, store
    finally:
        server.stop(signal.SIGKILL)
