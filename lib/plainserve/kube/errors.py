"""What can go wrong when talking to the API server."""

import re
from http import HTTPStatus

import msgspec

from plainserve.api.meta import Record

# From the start of the message, since the rest may quote the user's own names and values.
_ADMISSION_PLUGIN = re.compile(
    r'(?:Internal error occurred: |\S+ (?:"[^"]*" )?is forbidden: )?'
    r"""(?:(?:admission|failed calling) webhook "|(?:\w+AdmissionPolicy|policy) ')"""
)


class KubeError(Exception):
    """Any failure to use the API server. The text is one line for the operator."""


class NoClusterError(KubeError):
    """There is no usable kubeconfig or ServiceAccount."""


class UnreachableError(KubeError):
    """The request got no answer, so a write may or may not have happened."""


class NotLeaderError(KubeError):
    """A write was not sent, because this replica is not the leader."""


class Cause(Record, frozen=True):
    """A field that the API server rejected, and why: an entry of `details.causes`."""

    field: str = ""
    message: str = ""


class _Details(Record, frozen=True):
    causes: tuple[Cause, ...] = ()
    retry_after_seconds: float = 0


class _StatusBody(Record, frozen=True):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details | None = None


class ApiError(KubeError):
    """The API server answered with an error."""

    def __init__(self, body: bytes, code: int = 0, retry_after: float = 0) -> None:
        try:
            status = msgspec.json.decode(body, type=_StatusBody)
        except msgspec.DecodeError:
            status = _StatusBody(message=" ".join(body[:200].decode(errors="replace").split()))
        details = status.details or _Details()
        self.code = code or status.code
        self.reason = status.reason
        self.message = status.message or f"the API server answered {self.code}"
        self.causes = details.causes
        self.retry_after = retry_after or details.retry_after_seconds
        super().__init__(self.message)

    @property
    def not_found(self) -> bool:
        return self.code == HTTPStatus.NOT_FOUND

    @property
    def conflict(self) -> bool:
        return self.code == HTTPStatus.CONFLICT

    @property
    def invalid(self) -> bool:
        """The object, with the defaults that the cluster gives it, fails validation."""
        return (
            self.code in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
            and not self.from_admission_plugin
        )

    @property
    def server_error(self) -> bool:
        return self.code >= HTTPStatus.INTERNAL_SERVER_ERROR

    @property
    def unknown_fields(self) -> list[str]:
        """The paths that strict validation refused."""
        return re.findall(r'unknown field "([^"]+)"', self.message)

    @property
    def from_admission_plugin(self) -> bool:
        return _ADMISSION_PLUGIN.match(self.message) is not None

    @property
    def refused(self) -> bool:
        """The server rejected this object, as opposed to failing for reasons of its own."""
        return (
            self.invalid
            or self.from_admission_plugin
            or self.code in (HTTPStatus.FORBIDDEN, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        )
