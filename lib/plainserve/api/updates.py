"""What serving has decided about an update. It is stored on the revision's ControllerRevision.

The status only repeats it, so a restore or a lost status changes no decision.
"""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

import msgspec

from plainserve.api import labels
from plainserve.api.meta import Object, Record
from plainserve.api.status import FailureInfo

_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class Outcome(StrEnum):
    """How far the update to a revision has got."""

    IN_TRIAL = "InTrial"
    TRIAL_FAILED = "TrialFailed"
    ROLLING_OUT = "RollingOut"
    SERVED = "Served"
    """All groups have been ready on it, but not yet for long."""
    GOOD = "Good"
    ROLLED_BACK = "RolledBack"


IN_TRIAL = frozenset({Outcome.IN_TRIAL, Outcome.TRIAL_FAILED})
"""A trial that has failed is tried again."""
HELD_BACK = IN_TRIAL | {Outcome.ROLLED_BACK}
"""Another revision runs instead."""
PROVEN = frozenset({Outcome.SERVED, Outcome.GOOD})


class UpdateRecord(Record, frozen=True):
    """The last update to one revision. Later releases must keep reading it."""

    outcome: Outcome
    began: _Time
    from_revision: str = ""
    """The revision that served when the update began. Empty for a model's first."""
    ended: _Time | None = None
    """When all groups were first ready, or when the update was stopped or given up."""
    failure: FailureInfo | None = None
    restored_revision: str = ""
    """The revision that runs instead: after a rollback, or until the trial has passed."""
    trial_note: str = ""
    """What the trial could not check."""
    replicas: int = 0
    """How many role replicas had a node when the update began. More than that is a scale-up."""
    rollback_on_request: bool = False
    """Only an explicit autoRollback applies: the update began under a release that had no such
    default, or from a revision that was failing itself."""


def read_record(stored: Object) -> UpdateRecord | None:
    """None for a revision of an earlier release, or if someone has spoilt the annotation."""
    try:
        return msgspec.json.decode(stored.metadata.annotations[labels.UPDATE], type=UpdateRecord)
    except (KeyError, msgspec.DecodeError):
        return None
