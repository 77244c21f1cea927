"""A repository on Hugging Face, or on a mirror of it.

huggingface_hub lists the files and interprets refusals. The bytes come through its session and not
through its download functions, which neither check a checksum nor resume after a restart.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from urllib.parse import urlsplit

import httpx2
import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.hf_api import RepoSibling
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from plainserve_agent.download import checksums
from plainserve_agent.download.source import (
    Cause,
    DownloadError,
    RemoteFile,
    Settings,
    TransientError,
)

# The hub refuses to send more than 50 GB in one response.
_MAX_RESPONSE_BYTES = 32 * 2**30
# As in `RateLimit: "api";r=0;t=55`: no request remains, for another 55 s.
_SPENT_WINDOW = re.compile(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9})")
_ALGORITHM_BY_DIGITS = {64: checksums.SHA256, 40: checksums.GIT_BLOB}


class Hub:
    """The Source for hf://."""

    def __init__(
        self, repository: str, revision: str, settings: Settings, *, saved_token: bool = True
    ) -> None:
        """Without `saved_token`, only a token in the settings is sent, and not the user's own."""
        self.commit = ""
        self._repository, self._revision, self._timeout = repository, revision, settings.timeout
        self._endpoint = settings.url("HF_ENDPOINT") or constants.ENDPOINT
        login, _, self._host = urlsplit(self._endpoint).netloc.rpartition("@")
        self.endpoint = self._endpoint.replace(f"{login}@", "", 1) if login else self._endpoint
        token = settings.get("HF_AUTH_TOKEN") or (saved_token and huggingface_hub.get_token())
        # With None, huggingface_hub would look for the saved token itself.
        self._token = token or False
        self.credentials = " ".join(filter(None, (token or "", login)))
        if token and not re.fullmatch("[!-~]+", token):
            problem = "the token has white space or a character that is not ASCII in it"
            raise DownloadError(Cause.ACCESS_DENIED, problem)
        self._listed: dict[str, RepoSibling] = {}
        context = settings.ssl_context()
        huggingface_hub.set_client_factory(
            lambda: httpx2.Client(verify=context, follow_redirects=True, timeout=self._timeout)
        )

    def list_paths(self, commit: str) -> list[str]:
        with self._errors_translated(commit):
            info = huggingface_hub.HfApi(self._endpoint, self._token).model_info(
                self._repository,
                revision=commit or self._revision,
                files_metadata=True,
                timeout=self._timeout,
            )
        # It names a folder, so nothing but hex digits will do.
        self.commit = info.sha if info.sha and re.fullmatch("[0-9a-f]{7,64}", info.sha) else commit
        self._listed = {file.rfilename: file for file in info.siblings or ()}
        return list(self._listed)

    def describe(self, path: str) -> RemoteFile:
        listed, version = self._listed[path], self.commit or self._revision
        size, digits = listed.size, listed.lfs.sha256 if listed.lfs else listed.blob_id
        if size is None or digits is None:  # mirrors leave them out of the listing
            metadata = self._head(path)
            size, digits = metadata.size, metadata.etag or ""
        if size is None:
            raise DownloadError(Cause.OTHER, f"{self._host} does not give the size of {path}")
        algorithm = re.fullmatch("[0-9a-f]+", digits) and _ALGORITHM_BY_DIGITS.get(len(digits))
        return RemoteFile(path, size, version, f"{algorithm}:{digits}" if algorithm else "")

    def check_readable(self, paths: Sequence[str]) -> None:
        """Anyone may list a gated repository. Its gate is the same for all its weights."""
        for path in paths[:1]:
            self._head(path)

    def is_sure_of_checksum(self, file: RemoteFile) -> bool:
        return True

    def read(
        self, file: RemoteFile, offset: int, length: int = _MAX_RESPONSE_BYTES
    ) -> Iterator[bytes]:
        headers = build_hf_headers(token=self._token) | {"Accept-Encoding": "identity"}
        end = min(file.size, offset + length)
        if end - offset < file.size:
            headers["Range"] = f"bytes={offset}-{end - 1}"
        url, session = self._url(file.path, file.version), huggingface_hub.get_session()
        request = session.stream("GET", url, headers=headers, timeout=self._timeout)
        with self._errors_translated(), request as response:
            hf_raise_for_status(response)
            # A server may ignore the range, and send the file from its start.
            skip = 0 if response.status_code == HTTPStatus.PARTIAL_CONTENT else offset
            for chunk in response.iter_bytes():
                yield chunk[skip:]
                skip = max(0, skip - len(chunk))

    def _head(self, path: str) -> huggingface_hub.HfFileMetadata:
        url = self._url(path, self.commit or self._revision)
        with self._errors_translated():
            return huggingface_hub.get_hf_file_metadata(
                url, self._token, self._timeout, endpoint=self._endpoint
            )

    def _url(self, path: str, version: str) -> str:
        return huggingface_hub.hf_hub_url(
            self._repository, path, revision=version, endpoint=self._endpoint
        )

    @contextlib.contextmanager
    def _errors_translated(self, commit: str = "") -> Iterator[None]:
        try:
            yield
        except errors.HFValidationError as error:
            problem = "it is not of the form hf://owner/name; a revision goes in HF_REVISION"
            raise DownloadError(Cause.NOT_FOUND, problem) from error
        except errors.HfHubHTTPError as error:
            no_repository = isinstance(error, errors.RepositoryNotFoundError)
            if commit and error.response.status_code == HTTPStatus.NOT_FOUND and not no_repository:
                problem = f"{self._host} has no commit {commit}"
                raise DownloadError(Cause.COMMIT_GONE, problem) from error
            raise self._refusal(error) from error
        except httpx2.RequestError as error:
            host = self._host_of(error.request)
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise DownloadError(Cause.UNTRUSTED, f"{host}: {error}") from error
            problem = f"the connection to {host} failed: {error or type(error).__name__}"
            raise TransientError(Cause.UNREACHABLE, problem) from error
        except (ValueError, KeyError, TypeError) as error:
            problem = f"{self._host} does not answer as a model hub does"
            raise TransientError(Cause.UNREACHABLE, problem) from error

    def _host_of(self, request: httpx2.Request) -> str:
        """The hub sends requests for large files on to other hosts, which a firewall may block."""
        if request.url.netloc == httpx2.URL(self._endpoint).netloc:
            return self._host
        return f"{request.url.netloc.decode()} (to which {self._host} redirects)"

    def _refusal(self, error: errors.HfHubHTTPError) -> DownloadError:
        status = error.response.status_code
        answer = f"{self._host_of(error.response.request)} answered {status}"
        caller = "to the given token" if self._token else "to a request with no token"
        if isinstance(error, errors.GatedRepoError):
            return DownloadError(Cause.GATED, f"the repository is gated, and {answer} {caller}")
        if isinstance(error, errors.RevisionNotFoundError):
            return DownloadError(Cause.NOT_FOUND, f"{self._host} has no revision {self._revision}")
        if isinstance(error, errors.RepositoryNotFoundError):
            return DownloadError(Cause.NOT_FOUND, f"no such repository: {answer} {caller}")
        if status == HTTPStatus.NOT_FOUND:
            return DownloadError(Cause.NOT_FOUND, f"{answer} for {error.response.url.path}")
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return DownloadError(Cause.ACCESS_DENIED, f"{answer} {caller}")
        delay = error.response.headers.get("Retry-After", "")
        retry_after = int(delay) if delay.isdecimal() else 0
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            windows = _SPENT_WINDOW.findall(error.response.headers.get("RateLimit", ""))
            # The header rounds down to whole seconds.
            retry_after = max([retry_after, *(int(seconds) + 1 for seconds in windows)])
            return TransientError(Cause.RATE_LIMITED, f"{answer} {caller}", retry_after)
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.REQUEST_TIMEOUT:
            return TransientError(Cause.UNREACHABLE, answer, retry_after)
        return DownloadError(Cause.OTHER, answer)
