"""A pod's overload, and how a condition's message tells of one."""

from plainserve.api.meta import Record
from plainserve.api.status import Condition, Overload

_MARK = " Overloaded: "


class PodOverload(Record, frozen=True):
    """One pod's overload. extractor.proto describes each field."""

    namespace: str = ""
    pod: str = ""
    pod_uid: str = ""
    workload: str = ""
    overload: Overload | None = None


def with_overload(message: str, overload: Overload) -> str:
    return f"{message}{_MARK}{overload.summary}. {overload.hint}"


def overload_in(condition: Condition | None) -> Overload | None:
    """The summary and the hint, which are all that is stored under a CRD without the field."""
    told = condition.message.partition(_MARK)[2] if condition and condition.holds else ""
    summary, _, hint = told.partition(". ")
    return Overload(summary=summary, hint=hint) if told else None
