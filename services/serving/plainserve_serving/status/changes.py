"""Tells a change of status that must be written at once from one that can wait."""

from msgspec.structs import replace

from plainserve.api.status import Copies, ModelStatus, ServingStatus


def is_significant_change(stored: ServingStatus, wanted: ServingStatus) -> bool:
    """False if only counts, lists and the choice among like failures have changed."""
    places = {status.failure and status.failure.location for status in (stored, wanted)}
    same_place = len(places) == 1

    def headline(status: ServingStatus) -> object:
        model, info = status.model_status or ModelStatus(), status.failure
        conditions = [(c.type, c.status, c.reason) for c in status.conditions]
        # Another fault in the same place, or better evidence of it, is significant too.
        parts = info and replace(info, message="", model_revision_name="", time=None, attempts=0)
        # So is the loss of the last group, but not for a model that has never been up.
        was_up = any(component.latest_ready_revision for component in status.components.values())
        copies = model.copies or Copies()
        lost = was_up and copies.failed_copies == copies.total_copies
        # The workload loop acts on these only once they are stored.
        states = model.states, model.rollback, status.last_good_revision
        return status.observed_generation, conditions, states, lost, same_place and parts

    return headline(stored) != headline(wanted)
