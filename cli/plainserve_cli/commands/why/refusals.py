"""Reads why the API server refused a workload's pod, from the words of its controller."""

import re
from datetime import datetime

from plainserve.api.kinds import Kind
from plainserve.api.meta import EPOCH, Object, Record
from plainserve.api.reasons import Reason
from plainserve.failure import Failure
from plainserve.failure.causes import Source, first_match, rules_for
from plainserve.text.redaction import clean

# They name a pod that never existed, and for a Deployment another one at each try.
_LEAD_IN = re.compile(r'(?i)^(?:create .{1,600}? failed error: )?(?:pods "[^"]*" is forbidden: )?')
_RULES = rules_for(Source.REJECTION)


class _Subject(Record, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""


class _Series(Record, frozen=True):
    count: int = 1
    last_observed_time: datetime | None = None


class WorkloadEvent(Object, frozen=True):
    """An Event about a workload, in the form of either API. Some failures leave no other trace."""

    involved_object: _Subject = _Subject()
    reason: str = ""
    message: str = ""
    count: int = 1
    first_timestamp: datetime | None = None
    last_timestamp: datetime | None = None
    event_time: datetime | None = None
    series: _Series = _Series()

    @property
    def first_time(self) -> datetime:
        return self.first_timestamp or self.event_time or self.metadata.creation_timestamp

    @property
    def time(self) -> datetime:
        return self.series.last_observed_time or self.last_timestamp or self.first_time

    @property
    def times(self) -> int:
        return max(self.count, self.series.count)


WORKLOAD_EVENT = Kind("v1", "Event", "events", WorkloadEvent)
# A StatefulSet has no condition for a refused pod.
REFUSAL_FIELDS = "reason=FailedCreate,involvedObject.kind=StatefulSet"


def refused_pod(message: str, since: datetime | None) -> Failure:
    rule, evidence = first_match(_RULES, message), clean(_LEAD_IN.sub("", message))
    return Failure(
        Reason.CREATION_FAILED,
        evidence,
        pod="",
        summary="a pod cannot be created",
        evidence=evidence,
        cause=rule.cause if rule else "",
        hint=rule.hint if rule else "",
        first_seen_time=since or EPOCH,
    )
