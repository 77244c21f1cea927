"""Each failure is counted once, however often and in whatever order serving is told of it."""

from datetime import UTC, datetime, timedelta

import pytest

from plainserve.api.names import Slot
from plainserve.api.status import Status
from plainserve.failure import EvidenceSource, Failure
from plainserve_serving.failures.history import FailureHistory

FIRST, SECOND = Slot(0, "leader", 0, 0), Slot(1, "leader", 0, 0)


def at(minute):
    return datetime(2026, 3, 4, tzinfo=UTC) + timedelta(minutes=minute)


def failure(version, minute, reason="ContainerCrashed", pod="a", **fields):
    fields = {
        "first_seen_time": at(minute),
        "last_exit_time": at(minute),
        "summary": reason,
    } | fields
    return Failure(reason, reason, pod, pod_uid=pod, resource_version=str(version), **fields)


def counts(history):
    return [(entry.cause or entry.reason, entry.count) for entry in history.entries]


def test_a_healed_crash_is_not_counted_again_after_another_failure():
    history = FailureHistory(Status())
    history.end(FIRST, failure(1, 0), 2, at(1))
    history.end(FIRST, failure(3, 5, "EngineNotReady", last_exit_time=at(0)), 4, at(6))
    history.heal(FIRST, failure(9, 0), at(6))
    assert counts(history) == [("EngineNotReady", 1), ("ContainerCrashed", 1)]


def test_old_crashes_that_come_in_any_order_are_counted_once_across_a_restart():
    history = FailureHistory(Status())
    for _ in range(2):
        history.heal(FIRST, failure(1, 30), at(31))
        history.heal(SECOND, failure(2, 10, pod="b"), at(11))
        assert (counts(history), history.entries[0].ended_at) == ([("ContainerCrashed", 2)], at(31))
        history = FailureHistory(Status(recent_failures=history.entries))


def test_a_log_that_is_read_late_rewords_the_entry():
    history = FailureHistory(Status())
    history.end(FIRST, failure(1, 0), 2, at(1))
    explained = failure(2, 0, cause="GpuOutOfMemory", evidence_source=EvidenceSource.LOG)
    for _ in range(2):
        history.heal(FIRST, explained, at(1))
        assert counts(history) == [("GpuOutOfMemory", 1)]


def test_a_report_that_comes_after_the_end_is_of_the_same_occurrence():
    history = FailureHistory(Status())
    history.end(FIRST, failure(1, 0), 5, at(1))
    history.end(FIRST, failure(3, 0), 5, at(1))
    history.end(FIRST, failure(7, 2), None, at(3))
    history.end(FIRST, failure(9, 2), None, at(3))
    assert counts(history) == [("ContainerCrashed", 2)]


@pytest.mark.parametrize("others", [["ContainerCrashed"], ["A", "B", "C", "D", "E"]])
def test_a_failure_that_outlasts_other_pods_and_a_restart_is_counted_when_it_ends(others):
    history = FailureHistory(Status())
    for number, reason in enumerate(others):
        history.end(SECOND, failure(10 + 2 * number, 5, reason, pod="b"), 11 + 2 * number, at(6))
    history = FailureHistory(Status(recent_failures=history.entries))
    history.end(FIRST, failure(1, 0), 30, at(9))
    assert (history.entries[0].location, history.entries[0].ended_at) == ("a", at(9))


def test_a_report_of_what_was_counted_before_a_restart_is_not_counted_again():
    history = FailureHistory(Status())
    for _ in range(2):
        history.end(FIRST, failure(1, 0), 2, at(1))
        assert counts(history) == [("ContainerCrashed", 1)]
        history = FailureHistory(Status(recent_failures=history.entries))
