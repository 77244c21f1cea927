"""The Events that tell of an update, each made from the one change of status that calls for it."""

from collections.abc import Iterator
from typing import NamedTuple

from plainserve.api.reasons import Reason
from plainserve.api.status import Status, UpdateStep
from plainserve.changes import Changes
from plainserve.text import MAX_MESSAGE_BYTES, one_line, sentence

UPDATE_STARTED = "UpdateStarted"
REPLACING_IN_PLACE = "ReplacingInPlace"


class UpdateEvent(NamedTuple):
    type: str
    reason: str
    message: str


def update_events(before: Status, after: Status) -> Iterator[UpdateEvent]:
    def event(kind: str, reason: str, text: str) -> UpdateEvent:
        changes = Changes.of(after.update).line()
        ending = f" Changed: {changes}" if changes else ""
        room = MAX_MESSAGE_BYTES - len(ending.encode())
        return UpdateEvent(kind, reason, one_line(sentence(text.strip()), room) + ending)

    update, earlier = after.update, before.update
    if update and earlier and earlier.to_revision != update.to_revision:
        earlier = None
    if update and update.step:
        if not (earlier and earlier.step):
            what = f"Updating from revision {update.from_revision} to {update.to_revision}"
            yield event("Normal", UPDATE_STARTED, what)
        if update.step == UpdateStep.IN_PLACE and not (earlier and earlier.step == update.step):
            yield event("Warning", REPLACING_IN_PLACE, update.detail)
    if new := after.rollback:
        if not (before.rollback and before.rollback.failed_revision == new.failed_revision):
            what = f"Revision {new.failed_revision} was rolled back to {new.restored_revision}."
            yield event("Warning", Reason.ROLLED_BACK, f"{what} {new.failure.message}")
    elif failed := failed_trial(after):
        # Without `update`, as on Kthena's CRDs, only the message tells one edit from the next.
        was_shown = (earlier and not earlier.step) if update else failed_trial(before) == failed
        if not was_shown:
            yield event("Warning", Reason.TRIAL_FAILED, failed)


def failed_trial(status: Status) -> str:
    """The message of the failed trial that stops the spec's update. Empty if none does."""
    if update := status.update:
        return "" if update.step or status.rollback else update.detail
    return next((c.message for c in status.conditions if c.reason == Reason.TRIAL_FAILED), "")
