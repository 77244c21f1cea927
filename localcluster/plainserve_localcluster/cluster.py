"""A small blocking client for the local API server."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import urllib3

from plainserve.api.kinds import Kind
from plainserve.api.meta import Json, Object
from plainserve.kube.errors import ApiError, UnreachableError


class Cluster:
    def __init__(self, url: str, token: str, authority: Path) -> None:
        self.url = url
        self._headers = {"Authorization": f"Bearer {token}", "User-Agent": "plainserve-demo"}
        self._pool = urllib3.PoolManager(
            maxsize=16, ca_certs=str(authority), retries=False, timeout=30
        )

    def request(
        self, method: str, path: str, body: object = None, content_type: str = "application/json"
    ) -> Any:
        headers = self._headers | {"Content-Type": content_type}
        try:
            response = self._pool.request(
                method,
                self.url + path,
                body=None if body is None else json.dumps(body),
                headers=headers,
            )
        except urllib3.exceptions.HTTPError as error:
            raise UnreachableError(str(error)) from error
        if response.status >= 400:
            raise ApiError(response.data, response.status)
        return (
            response.json() if "json" in response.headers.get("Content-Type", "") else response.data
        )

    def get(self, kind: Kind[Object], namespace: str, name: str) -> Json | None:
        try:
            found: Json = self.request("GET", kind.path(namespace, name))
        except ApiError as error:
            if not error.not_found:
                raise
            return None
        return found

    def create(self, kind: Kind[Object], namespace: str, manifest: Json, query: str = "") -> Json:
        created: Json = self.request(
            "POST", f"{kind.path(namespace)}?fieldValidation=Strict{query}", manifest
        )
        return created

    def patch(
        self,
        kind: Kind[Object],
        namespace: str,
        name: str,
        patch: Json | list[Json],
        subresource: str = "",
    ) -> Json:
        """A merge patch, or a JSON patch if it is a list."""
        flavour = "json" if isinstance(patch, list) else "merge"
        patched: Json = self.request(
            "PATCH",
            kind.path(namespace, name, subresource),
            patch,
            f"application/{flavour}-patch+json",
        )
        return patched

    def watch(
        self, kind: Kind[Object], namespace: str, version: str, seconds: int
    ) -> Iterator[Json]:
        query = f"watch=true&resourceVersion={version}&timeoutSeconds={seconds}"
        url = f"{self.url}{kind.path(namespace)}?{query}"
        try:
            with self._pool.request(
                "GET", url, headers=self._headers, preload_content=False, timeout=seconds + 5
            ) as response:
                if response.status >= 400:
                    raise ApiError(response.read(), response.status)
                partial = b""
                for chunk in response.read_chunked():
                    *lines, partial = (partial + chunk).split(b"\n")
                    yield from map(json.loads, lines)
        except urllib3.exceptions.HTTPError as error:
            raise UnreachableError(str(error)) from error
