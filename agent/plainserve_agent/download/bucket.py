"""A folder, or a single object, in S3, Huawei OBS or Google Cloud Storage."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import httpx2
import obstore
from obstore import exceptions
from obstore.store import GCSStore, S3Store

from plainserve_agent.download import selection
from plainserve_agent.download.bucket_access import credentials_of, endpoint_of, open_store
from plainserve_agent.download.checksums import MD5_ETAG
from plainserve_agent.download.errors import Cause, DownloadError, TransientError
from plainserve_agent.download.settings import Settings
from plainserve_agent.download.source import RemoteFile

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta

_CHUNK_BYTES = 2**20
_REQUESTS_AT_ONCE = 8
# So many small objects are read to learn what the store's ETags are.
_TRIAL_OBJECTS = 3
# obstore gives the status and the store's own error code only as text.
_STATUS = re.compile(r"status code: (\d{3})|status (\d{3})")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_CREDENTIAL_LOOKUP = re.compile(
    r"/latest/(?:api/token|meta-data)|/computeMetadata/|AssumeRole|token request|/v\d/credentials"
)
_NODE_METADATA = re.compile(r"/latest/(?:api/token|meta-data)|/computeMetadata/")
_BAD_KEYS = ("AuthorizationHeaderMalformed", "ExpiredToken", "InvalidToken", "InvalidAccessKeyId")


class Bucket:
    """The Source for s3://, obs:// and gs://.

    A bucket has no commits. A digest of the names and ETags of the model's objects stands in for
    one, so the only commit that it can give is the present one.
    """

    def __init__(
        self, scheme: str, location: str, globs: Sequence[str], settings: Settings
    ) -> None:
        self.commit = ""
        self.endpoint = endpoint_of(scheme, settings)
        self.credentials = credentials_of(scheme, settings)
        self._scheme, self._globs, self._settings = scheme, globs, settings
        self._bucket, _, self._prefix = location.partition("/")
        self._listed: dict[str, ObjectMeta] = {}

    @functools.cached_property
    def _store(self) -> S3Store | GCSStore:
        return open_store(self._scheme, self._bucket, self._settings)

    def list_paths(self, commit: str) -> list[str]:
        with _errors_translated():
            objects = self._store.list(self._prefix or None).collect()
            # Consoles make folders out of empty objects.
            folders = {str(folder) for o in objects for folder in PurePosixPath(o["path"]).parents}
            self._listed = {
                o["path"].removeprefix(f"{self._prefix}/"): o
                for o in objects
                if o["size"] or not (o["path"] in folders or o["path"] == self._prefix)
            }
            if self._prefix and not objects:
                with contextlib.suppress(FileNotFoundError):
                    self._listed = {
                        PurePosixPath(self._prefix).name: self._store.head(self._prefix)
                    }
        counted = selection.without_side_folders(selection.identifying(self._listed, self._globs))
        versions = [(p, self._listed[p]["size"], self._listed[p]["e_tag"]) for p in counted]
        self.commit = hashlib.sha256(repr(versions).encode()).hexdigest()[:40]
        if self._listed and commit not in ("", self.commit):
            raise DownloadError(Cause.COMMIT_GONE, "its objects have changed")
        return list(self._listed)

    def describe(self, path: str) -> RemoteFile:
        listed = self._listed[path]
        version, uploaded_at = listed["e_tag"] or "", int(listed["last_modified"].timestamp())
        is_md5 = bool(MD5_ETAG.fullmatch(version)) and self._has_md5_etags is not False
        return RemoteFile(path, listed["size"], version, "", listed["path"], uploaded_at, is_md5)

    def check_readable(self, paths: Sequence[str]) -> None:
        """A policy may allow the listing and not the objects, or only some of them."""
        keys = [self._listed[path]["path"] for path in paths]
        with _errors_translated(), ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            list(pool.map(self._store.head, keys))

    def is_sure_of_checksum(self, file: RemoteFile) -> bool:
        """Not where the size of its parts is a guess, nor where the object is encrypted."""
        if not file.md5_etag:
            return True
        if "-" in file.version:
            return False
        if isinstance(self._store, S3Store) and self.credentials:
            with contextlib.suppress(httpx2.HTTPError, exceptions.BaseError):
                url = obstore.sign(self._store, "HEAD", file.key, timedelta(minutes=5))
                context, timeout = self._settings.ssl_context(), self._settings.timeout
                answer = httpx2.head(url, verify=context, timeout=timeout)
                encryption = answer.headers.get("x-amz-server-side-encryption")
                if answer.is_success and encryption != "AES256":  # it is an MD5 on some stores
                    return not encryption
        return bool(self._has_md5_etags)

    @functools.cached_property
    def _has_md5_etags(self) -> bool | None:
        """Under some kinds of encryption they only look so. None if no small object can tell."""
        small = [
            (listed["path"], etag["digits"])
            for listed in sorted(self._listed.values(), key=lambda listed: listed["size"])
            if 0 < listed["size"] <= _CHUNK_BYTES
            and (etag := MD5_ETAG.fullmatch(listed["e_tag"] or ""))
            and not etag["parts"]
        ]
        found = None
        for key, digits in small[:_TRIAL_OBJECTS]:
            # The download may not need this object, so a refusal of it is no failure.
            with _errors_translated(), contextlib.suppress(exceptions.PermissionDeniedError):
                content = self._store.get(key).bytes()
                if found := hashlib.md5(content, usedforsecurity=False).hexdigest() == digits:
                    break
        return found

    def read(self, file: RemoteFile, offset: int, length: int = 0) -> Iterator[bytes]:
        # The ETag keeps the start of one upload from being joined to the end of another.
        options: GetOptions = {"if_match": file.version} if file.version else {}
        if length:
            options["range"] = (offset, offset + length)
        elif offset:
            options["range"] = {"offset": offset}
        with _errors_translated():
            yield from self._store.get(file.key, options=options).stream(_CHUNK_BYTES)


@contextlib.contextmanager
def _errors_translated() -> Iterator[None]:
    try:
        yield
    except (exceptions.BaseError, OSError, ValueError) as error:
        raise _translated(error) from error


def _identity_failure(text: str, status: int) -> DownloadError:
    if status in (408, 429) or status >= 500:
        return TransientError(Cause.UNREACHABLE, f"the pod's identity service answered {status}")
    lack = "no keys are set, and the pod's identity gave none"
    if status or "HTTP error" not in text:
        return DownloadError(Cause.CREDENTIALS, lack)
    if _NODE_METADATA.search(text):  # outside a cloud, nothing ever answers there
        return TransientError(Cause.CREDENTIALS, lack)
    return TransientError(Cause.UNREACHABLE, "the pod's identity service does not answer")


def _translated(error: Exception) -> DownloadError:
    text = str(error)
    summary = " ".join(text.partition("Debug source:")[0].split())
    found = _STATUS.search(text)
    status = int(found[1] or found[2]) if found else 0
    code = match[1] if (match := _CODE.search(text)) else ""
    answer = f"the store answered {status} {code}".strip() if status else summary
    if _CREDENTIAL_LOOKUP.search(text):
        return _identity_failure(text, status)
    if code == "VirtualHostDomainRequired":
        problem = "it wants the bucket in the host name; use obs:// and the service's domain name"
        return DownloadError(Cause.STORAGE, f"{answer}: {problem}")
    if "InvalidCertificate" in text:
        return DownloadError(Cause.UNTRUSTED, "the store's certificate is not trusted")
    if isinstance(error, exceptions.PreconditionError):
        return DownloadError(Cause.CACHE_CONFLICT, "the object has changed since it was listed")
    if isinstance(error, FileNotFoundError) or status == 404:
        return DownloadError(Cause.NOT_FOUND, answer)
    if status in (401, 403) or code in _BAD_KEYS:
        return DownloadError(Cause.CREDENTIALS, answer)
    if status in (408, 429) or status >= 500:
        return TransientError(Cause.STORAGE, answer)
    if not status and "HTTP error" in text:
        return TransientError(Cause.UNREACHABLE, summary)
    return DownloadError(Cause.STORAGE, answer)
