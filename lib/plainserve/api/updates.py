"""What serving has decided about an update. It is stored on the revision's ControllerRevision.

The status only repeats it, so a restore or a lost status changes no decision.
"""

from datetime import datetime
from enum import StrEnum

import msgspec

from plainserve.api import labels
from plainserve.api.meta import Object, Record
from plainserve.api.status import FailureInfo


class Outcome(StrEnum):
    """How far the update to a revision has got."""

    IN_TRIAL = "InTrial"
    TRIAL_FAILED = "TrialFailed"
    ROLLING_OUT = "RollingOut"
    SERVED = "Served"
    """All groups have been ready on it, but not yet for long."""
    GOOD = "Good"
    ROLLED_BACK = "RolledBack"


class UpdateRecord(Record, frozen=True):
    """The last update to one revision. Later releases must keep reading it."""

    outcome: Outcome
    began: datetime
    from_revision: str = ""
    """The revision that served when the update began. Empty for a model's first."""
    ended: datetime | None = None
    """When all groups were first ready, or when the update was stopped or given up."""
    failure: FailureInfo | None = None
    restored_revision: str = ""
    trial_note: str = ""
    """What the trial could not check."""


def read_record(stored: Object) -> UpdateRecord | None:
    """None for a revision of an earlier release, or if someone has spoilt the annotation."""
    try:
        return msgspec.json.decode(stored.metadata.annotations[labels.UPDATE], type=UpdateRecord)
    except (KeyError, msgspec.DecodeError):
        return None
