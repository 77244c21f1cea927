"""Gauges that are read from the stored status of the ModelServings."""

from collections.abc import Iterable

import msgspec

from plainserve.api.kinds import ModelServing
from plainserve.api.meta import EPOCH, Record
from plainserve.api.reasons import FAILURES, is_wait
from plainserve.api.status import AVAILABLE, RecentFailure
from plainserve.failure.status import read_stored
from plainserve.kube.store import Store
from plainserve.service.metrics import StateGauge


class _Scale(Record, frozen=True):
    replicas: int = 1


def _recent(servings: Store[ModelServing]) -> Iterable[tuple[tuple[str, ...], list[RecentFailure]]]:
    """By their labels, which entries with different evidence can share."""
    found: dict[tuple[str, ...], list[RecentFailure]] = {}
    for serving in servings.all():
        for entry in serving.status.recent_failures:
            found.setdefault((*serving.key, entry.reason, entry.cause), []).append(entry)
    return found.items()


def register(servings: Store[ModelServing]) -> None:
    def blocked() -> dict[tuple[str, ...], float]:
        conditions = (
            (serving.key, serving.status.condition(AVAILABLE)) for serving in servings.all()
        )
        return {(*key, c.reason): 1 for key, c in conditions if c and c.reason in FAILURES}

    def waiting() -> dict[tuple[str, ...], float]:
        shown = (
            (serving.key, read_stored(serving.status.condition(AVAILABLE), serving.status.failure))
            for serving in servings.all()
        )
        return {(*key, s.failure.reason): 1 for key, s in shown if s and is_wait(s.failure)}

    def rolled_back() -> dict[tuple[str, ...], float]:
        rollbacks = ((serving.key, serving.status.rollback) for serving in servings.all())
        return {(*key, r.failure.reason, r.failure.cause): 1 for key, r in rollbacks if r}

    def groups() -> dict[tuple[str, ...], float]:
        counts: dict[tuple[str, ...], float] = {}
        for serving in servings.all():
            counts[*serving.key, "desired"] = msgspec.json.decode(
                serving.raw_spec, type=_Scale
            ).replicas
            counts[*serving.key, "ready"] = serving.status.available_replicas or 0
        return counts

    def stages() -> dict[tuple[str, ...], float]:
        shown = ((serving.key, serving.status.progress) for serving in servings.all())
        return {(*key, p.stage): p.since.timestamp() for key, p in shown if p and p.since}

    def recent_counts() -> dict[tuple[str, ...], float]:
        return {labels: sum(e.count for e in entries) for labels, entries in _recent(servings)}

    def recent_ends() -> dict[tuple[str, ...], float]:
        return {
            labels: max((e.ended_at or EPOCH).timestamp() for e in entries)
            for labels, entries in _recent(servings)
        }

    StateGauge(
        "plainserve_serving_stage_start_time_seconds",
        "When the start-up stage that the ModelServing shows began.",
        ["namespace", "name", "stage"],
        stages,
    )
    StateGauge(
        "plainserve_serving_recent_failures",
        "How often each of the ModelServing's recent failures has happened.",
        ["namespace", "name", "reason", "cause"],
        recent_counts,
    )
    StateGauge(
        "plainserve_serving_recent_failure_end_time_seconds",
        "When each of the ModelServing's recent failures last ended.",
        ["namespace", "name", "reason", "cause"],
        recent_ends,
    )
    StateGauge(
        "plainserve_serving_blocked",
        "1 while the ModelServing shows this failure or wait.",
        ["namespace", "name", "reason"],
        blocked,
    )
    StateGauge(
        "plainserve_serving_waiting",
        "1 while what the ModelServing shows is only a wait.",
        ["namespace", "name", "reason"],
        waiting,
    )
    StateGauge(
        "plainserve_serving_rolled_back",
        "1 while the ModelServing's update is rolled back, with the failure that led to it.",
        ["namespace", "name", "reason", "cause"],
        rolled_back,
    )
    StateGauge(
        "plainserve_serving_groups",
        "Desired and ready groups.",
        ["namespace", "name", "state"],
        groups,
    )
