"""Opens a bucket: its endpoint, its region and the credentials for it.

obstore reads most AWS_* and GOOGLE_* variables itself, and with them workload identity. This adds
Kthena's variables, and the standard ones that obstore does not know.
"""

import configparser
import contextlib
import ipaddress
import json
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2
from obstore.exceptions import GenericError
from obstore.store import GCSStore, S3Store

from plainserve_agent.download.errors import Cause, DownloadError
from plainserve_agent.download.settings import Settings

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


def endpoint_of(scheme: str, settings: Settings) -> str:
    if scheme == "gs":
        return settings.get("STORAGE_EMULATOR_HOST", "GOOGLE_BASE_URL") or "gs"
    return settings.url(*_AWS_ENDPOINTS) or _AWS


def credentials_of(scheme: str, settings: Settings) -> str:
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


def open_store(scheme: str, bucket: str, settings: Settings) -> S3Store | GCSStore:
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
