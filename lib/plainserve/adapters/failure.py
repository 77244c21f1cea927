"""Reads `lastFailureInfo`, which KServe and ModelMesh spell almost alike."""

from plainserve.adapters import values
from plainserve.api.meta import Record
from plainserve.api.status import FailureInfo

_HINTS = {
    "NoSupportingRuntime": "Install a ServingRuntime for this model format, or change the format.",
    "RuntimeNotRecognized": "Install the ServingRuntime that the spec names, or name another.",
    "RuntimeDisabled": "Enable that ServingRuntime, or name another.",
    "RuntimeUnhealthy": "Check the pods of the ServingRuntime.",
}


class ReportedFailure(Record, frozen=True):
    """The last failure as KServe or ModelMesh wrote it, before it is cleaned."""

    reason: str = ""
    message: str = ""
    location: str = ""
    model_revision_name: str = ""
    model_id: str = ""
    time: str = ""
    exit_code: int | None = None

    def adapt(self) -> FailureInfo:
        return FailureInfo(
            reason=values.name(self.reason),
            message=values.message(self.message),
            location=values.name(self.location),
            model_revision_name=values.name(self.model_revision_name or self.model_id),
            time=values.time(self.time),
            exit_code=values.exit_code(self.exit_code),
            hint=_HINTS.get(self.reason, ""),
        )
