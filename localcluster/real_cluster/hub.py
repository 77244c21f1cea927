"""A read-only model hub for a cluster that cannot reach the real one. It serves local folders."""

import hashlib
import json
import re
import threading
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from plainserve.api.meta import Json

# As on the real hub, large files are in LFS and have a SHA-256, and small ones a Git blob ID.
_LFS_BYTES = 100_000
_ROUTES = {
    "info": r"/api/models/(?P<repository>[^/]+/[^/]+)(?:/revision/(?P<revision>[^/]+))?",
    "tree": r"/api/models/(?P<repository>[^/]+/[^/]+)/tree/(?P<revision>[^/]+)/?",
    "file": r"/(?P<repository>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<path>.+)",
}


@dataclass(frozen=True)
class File:
    """A published file."""

    local: Path
    size: int
    etag: str

    @classmethod
    def of(cls, local: Path) -> Self:
        size = local.stat().st_size
        start = hashlib.sha256() if size >= _LFS_BYTES else hashlib.sha1(b"blob %d\0" % size)
        with local.open("rb") as stream:
            return cls(local, size, hashlib.file_digest(stream, lambda: start).hexdigest())

    def listing(self, path: str) -> Json:
        """In the forms of both the repository's info and its tree."""
        lfs = {"size": self.size, "sha256": self.etag, "oid": self.etag, "pointerSize": 134}
        names = {"rfilename": path, "path": path, "blobId": self.etag[:40], "oid": self.etag[:40]}
        return names | {
            "type": "file",
            "size": self.size,
            "lfs": lfs if self.size >= _LFS_BYTES else None,
        }


@dataclass(frozen=True)
class Commit:
    """One state of a repository."""

    sha: str
    files: dict[str, File]


class Handler(BaseHTTPRequestHandler):
    """Answers the requests that huggingface_hub makes to download a repository."""

    protocol_version = "HTTP/1.1"
    server: "Hub"

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        path = urlsplit(self.path).path
        matches = ((name, re.fullmatch(pattern, path)) for name, pattern in _ROUTES.items())
        route, found = next(((name, match) for name, match in matches if match), ("", None))
        revisions = self.server.repositories.get(found["repository"]) if found else None
        if found is None or revisions is None:
            self.refuse(HTTPStatus.UNAUTHORIZED, "RepoNotFound")
        elif (commit := revisions.get(unquote(found["revision"] or "main"))) is None:
            self.refuse(HTTPStatus.NOT_FOUND, "RevisionNotFound")
        elif route != "file":
            files = self.listing(commit)
            info = {"id": found["repository"], "sha": commit.sha, "siblings": files}
            self.answer(HTTPStatus.OK, json.dumps(info if route == "info" else files).encode())
        elif (file := commit.files.get(unquote(found["path"]))) is None:
            self.refuse(HTTPStatus.NOT_FOUND, "EntryNotFound")
        else:
            self.send_file(commit, file)

    def do_HEAD(self) -> None:
        self.do_GET()

    def listing(self, commit: Commit) -> list[Json]:
        return [file.listing(path) for path, file in commit.files.items()]

    def refuse(self, status: int, code: str) -> None:
        self.answer(status, b"{}", {"X-Error-Code": code})

    def answer(self, status: int, body: bytes, headers: dict[str, str] | None = None) -> None:
        self.send_head(status, len(body), headers or {})
        if self.command == "GET":
            self.wfile.write(body)

    def send_head(self, status: int, length: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(length)}).items():
            self.send_header(name, value)
        self.end_headers()

    def send_file(self, commit: Commit, file: File) -> None:
        headers = {"X-Repo-Commit": commit.sha, "ETag": f'"{file.etag}"'}
        status, start, end = HTTPStatus.OK, 0, file.size
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            status, start = HTTPStatus.PARTIAL_CONTENT, int(wanted[1])
            end = min(end, int(wanted[2] or end) + 1)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{file.size}"
        self.send_head(status, end - start, headers)
        if self.command == "GET" and end > start:
            self.send_bytes(file, start, end)

    def send_bytes(self, file: File, start: int, end: int) -> None:
        with file.local.open("rb") as stream:
            self.connection.sendfile(stream, start, end - start)


class Hub(ThreadingHTTPServer):
    """A context manager that serves on a free port of `host`."""

    request_queue_size = 128

    def __init__(self, host: str = "127.0.0.1", handler: type[Handler] = Handler) -> None:
        super().__init__((host, 0), handler)
        self.url = f"http://{host}:{self.server_port}"
        self.repositories: dict[str, dict[str, Commit]] = {}

    def publish(self, repository: str, folder: Path, revision: str = "main") -> Commit:
        paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
        files = {str(path.relative_to(folder)): File.of(path) for path in paths}
        commit = Commit(hashlib.sha1(repr(files).encode()).hexdigest(), files)
        self.repositories.setdefault(repository, {}).update({revision: commit, commit.sha: commit})
        return commit

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
