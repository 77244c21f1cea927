"""A folder, or a single object, in S3, Huawei OBS or Google Cloud Storage.

obstore reads most AWS_* and GOOGLE_* variables itself, and with them workload identity. This adds
Kthena's variables, and the standard ones that obstore does not know.
"""

import configparser
import contextlib
import functools
import hashlib
import ipaddress
import json
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import httpx2
import obstore
from obstore import exceptions
from obstore.exceptions import GenericError
from obstore.store import GCSStore, S3Store

from plainserve_agent.download import selection
from plainserve_agent.download.checksums import MD5_ETAG
from plainserve_agent.download.source import (
    Cause,
    DownloadError,
    RemoteFile,
    Settings,
    TransientError,
)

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

_AWS = "https://s3.amazonaws.com"
_AWS_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
)
_GOOGLE_KEY_FILES = (
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "GOOGLE_APPLICATION_CREDENTIALS",
)
_GOOGLE_CREDENTIALS = (*_GOOGLE_KEY_FILES, "GOOGLE_SERVICE_ACCOUNT_KEY", "GOOGLE_BEARER_TOKEN")
_UNSUPPORTED_GOOGLE_TYPES = (
    "external_account",
    "external_account_authorized_user",
    "impersonated_service_account",
)
_AWS_ENDPOINTS = ("ENDPOINT", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
# A workload identity belongs to a ServiceAccount, which the booster names in the first two.
_POD_IDENTITY = ("PLAINSERVE_NAMESPACE", "PLAINSERVE_SERVICE_ACCOUNT", "AWS_ROLE_ARN")
# Such names have no entry for each bucket below them.
_PRIVATE_DOMAINS = (".svc", ".local", ".internal")


class Bucket:
    """The Source for s3://, obs:// and gs://.

    A bucket has no commits. A digest of the names and ETags of the model's objects stands in for
    one, so the only commit that it can give is the present one.
    """

    def __init__(
        self, scheme: str, location: str, globs: Sequence[str], settings: Settings
    ) -> None:
        self.commit = ""
        self.endpoint = _endpoint_of(scheme, settings)
        self.credentials = _credentials_of(scheme, settings)
        self._scheme, self._globs, self._settings = scheme, globs, settings
        self._bucket, _, self._prefix = location.partition("/")
        self._listed: dict[str, ObjectMeta] = {}

    @functools.cached_property
    def _store(self) -> S3Store | GCSStore:
        return _open_store(self._scheme, self._bucket, self._settings)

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


def _endpoint_of(scheme: str, settings: Settings) -> str:
    if scheme == "gs":
        return settings.get("STORAGE_EMULATOR_HOST", "GOOGLE_BASE_URL") or "gs"
    return settings.url(*_AWS_ENDPOINTS) or _AWS


def _credentials_of(scheme: str, settings: Settings) -> str:
    """Who the store takes us for, without asking anyone. Empty for an anonymous caller."""
    if scheme == "gs":
        if _google_config(settings).get("skip_signature") or settings.is_on(
            "GOOGLE_SKIP_SIGNATURE"
        ):
            return ""
        secret = settings.get("GOOGLE_BEARER_TOKEN") or _google_key(settings)
    else:
        keys = _keys(settings)
        if _is_anonymous(keys, settings) or settings.is_on("AWS_SKIP_SIGNATURE"):
            return ""
        secret = " ".join(keys.values())
    return secret or " ".join(["identity", *map(settings.get, _POD_IDENTITY)])


def _open_store(scheme: str, bucket: str, settings: Settings) -> S3Store | GCSStore:
    options: dict[str, Any] = {
        "client_options": _client_options(settings),
        # The downloader's own retries know how long there has been no progress.
        "retry_config": {"max_retries": 0},
    }
    if scheme == "gs":
        try:
            return GCSStore(bucket, **_google_config(settings), **options)
        except GenericError as error:  # its text would quote the key
            raise DownloadError(Cause.CREDENTIALS, _google_key_problem(settings)) from error
    return S3Store(bucket, **_s3_config(scheme, bucket, settings), **options)


def _client_options(settings: Settings) -> dict[str, Any]:
    silence = timedelta(seconds=settings.timeout)
    options = {
        "allow_http": True,
        "connect_timeout": silence,
        "read_timeout": silence,
        # By default a whole response gets 30 s, which no large file meets.
        "timeout": timedelta(days=7),
    }
    certificates = b"\n".join(bundle.read_bytes() for bundle in settings.ca_bundles())
    return options | ({"root_certificate": certificates} if certificates else {})


def _google_key(settings: Settings) -> str:
    if path := settings.get(*_GOOGLE_KEY_FILES):
        with contextlib.suppress(OSError):
            return Path(path).read_text(errors="replace")
    return settings.get("GOOGLE_SERVICE_ACCOUNT_KEY")


def _google_key_problem(settings: Settings) -> str:
    with contextlib.suppress(ValueError, TypeError, KeyError):
        if (kind := json.loads(_google_key(settings))["type"]) in _UNSUPPORTED_GOOGLE_TYPES:
            return (
                f"Google's credentials are of the type {kind}, which is not supported; "
                "use a service account's key, or GKE's workload identity"
            )
    return "Google's credentials cannot be read as the JSON of a key"


def _google_config(settings: Settings) -> dict[str, Any]:
    config: dict[str, Any] = {}
    if emulator := settings.get("STORAGE_EMULATOR_HOST"):
        config["base_url"] = emulator if "://" in emulator else f"http://{emulator}"
    if (emulator or settings.is_on("NO_GCE_CHECK")) and not settings.get(*_GOOGLE_CREDENTIALS):
        config["skip_signature"] = True
    return config


def _s3_config(scheme: str, bucket: str, settings: Settings) -> dict[str, Any]:
    endpoint = settings.url(*_AWS_ENDPOINTS)
    if scheme == "obs" and not endpoint:
        raise DownloadError(Cause.STORAGE, "obs:// needs the address of its service in ENDPOINT")
    keys = _keys(settings)
    in_host = scheme == "obs" and _has_bucket_in_host(endpoint, settings)
    if in_host and not urlsplit(endpoint).netloc.startswith(f"{bucket}.obs."):
        endpoint = endpoint.replace("://", f"://{bucket}.", 1)
    config = keys | {
        "endpoint": endpoint,
        "aws_endpoint_url_s3": endpoint,
        "metadata_endpoint": settings.url("AWS_EC2_METADATA_SERVICE_ENDPOINT"),
        "skip_signature": _is_anonymous(keys, settings),
        "virtual_hosted_style_request": in_host,
    }
    if not (endpoint and settings.get("AWS_REGION", "AWS_DEFAULT_REGION")):
        url = endpoint if in_host else f"{endpoint or _AWS}/{bucket}"
        config["region"] = _region_of(url, settings)
    return {name: value for name, value in config.items() if value}


def _has_bucket_in_host(endpoint: str, settings: Settings) -> bool:
    """Huawei's cloud refuses a bucket in the path. A private installation may need it there."""
    if settings.get("AWS_VIRTUAL_HOSTED_STYLE_REQUEST"):
        return settings.is_on("AWS_VIRTUAL_HOSTED_STYLE_REQUEST")
    host = urlsplit(endpoint).hostname or ""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return "." in host and not host.endswith(_PRIVATE_DOMAINS)
    return False


def _is_anonymous(keys: dict[str, Any], settings: Settings) -> bool:
    has_none = not (keys or settings.get(*_AWS_CREDENTIALS))
    return has_none and settings.is_on("AWS_EC2_METADATA_DISABLED")


def _keys(settings: Settings) -> dict[str, Any]:
    access_key = settings.get("ACCESS_KEY", "AWS_ACCESS_KEY_ID")
    secret_key = settings.get("SECRET_KEY", "AWS_SECRET_ACCESS_KEY")
    if bool(access_key) != bool(secret_key):
        raise DownloadError(Cause.CREDENTIALS, "only one of ACCESS_KEY and SECRET_KEY is set")
    if access_key:
        token = settings.get("AWS_SESSION_TOKEN")
        return {
            "access_key_id": access_key,
            "secret_access_key": secret_key,
            "session_token": token,
        }
    file = Path(settings.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials")
    profiles = configparser.ConfigParser(interpolation=None)
    try:
        profiles.read(file.expanduser(), encoding="utf-8-sig")
    except configparser.Error as error:  # its text would quote the keys
        raise DownloadError(Cause.CREDENTIALS, f"{file} is not an AWS credentials file") from error
    profile = settings.get("AWS_PROFILE") or "default"
    names = ("access_key_id", "secret_access_key", "session_token")
    found = {name: profiles.get(profile, f"aws_{name}", fallback="") for name in names}
    return {name: value for name, value in found.items() if value}


def _region_of(url: str, settings: Settings) -> str:
    """S3 tells anyone a bucket's region, and refuses requests that are signed for another."""
    # If the endpoint is out of reach, the listing that follows says so.
    with contextlib.suppress(httpx2.HTTPError):
        answer = httpx2.head(url, verify=settings.ssl_context(), timeout=settings.timeout)
        return str(answer.headers.get("x-amz-bucket-region", ""))
    return ""
