"""Reads each generation of a ModelServing's spec once."""

from datetime import datetime, timedelta
from functools import partial

from plainserve.api import kinds
from plainserve.api.kinds import ModelServing
from plainserve.api.reasons import Reason
from plainserve.api.status import AVAILABLE
from plainserve.kube.backoff import Backoff
from plainserve.validation import scheduling
from plainserve.validation.violation import InvalidSpecError, Violation
from plainserve_serving.controller.dry_run import DryRunResult
from plainserve_serving.planner.children import ChildIndex
from plainserve_serving.spec import Spec
from plainserve_serving.spec.acceptance import accept_spec
from plainserve_serving.spec.last_restart import with_last_restart
from plainserve_serving.spec.last_valid import last_valid_spec

# What the API server calls invalid depends on the cluster, as on a LimitRange's defaults.
_RETRY = Backoff(first=5, longest=60)


class SpecCache:
    """The last valid spec, by which a model is kept running while a later one is invalid."""

    def __init__(self, max_pods: int) -> None:
        self.spec: Spec | None = None
        self.dry_run = DryRunResult()
        """What the API server has against the pods of `spec`."""
        self.untried: Spec | None = None
        """The present generation, until a dry run shows whether it is valid."""
        self.violations: list[Violation] = []
        self.retry_at: datetime | None = None
        """When to ask the API server again about a spec that it has called invalid."""
        self._refused: Spec | None = None
        self._refusals = 0
        self._max_pods = max_pods
        self._version: object = None

    def has_read(self, serving: ModelServing) -> bool:
        return self._version == _version_of(serving)

    def read(self, serving: ModelServing, children: ChildIndex, *, has_volcano: bool) -> None:
        self._version = _version_of(serving)
        self._refused, self._refusals, self.retry_at = None, 0, None
        try:
            self.untried = accept_spec(
                serving,
                with_last_restart(serving, self.spec, children.of_kind(kinds.CONTROLLER_REVISION)),
                self._max_pods,
                has_volcano=has_volcano,
                last_valid=partial(self.last_valid, serving, children),
                pods=children.pods().values(),
            )
        except InvalidSpecError as error:
            self.untried, self.violations = None, error.violations
        if self.untried and _has_passed(serving):
            self._accept(self.untried, DryRunResult())

    def candidate(self, now: datetime) -> Spec | None:
        """The present generation, if a dry run is to show now whether it is valid."""
        return self.untried or (self._refused if self.retry_at and self.retry_at <= now else None)

    def judge(self, candidate: Spec, dry_run: DryRunResult, now: datetime) -> None:
        if not dry_run.violations:
            self._accept(candidate, dry_run)
            return
        self._refusals += 1
        self.untried, self._refused, self.violations = None, candidate, dry_run.violations
        self.retry_at = now + timedelta(seconds=_RETRY.delay(self._refusals))

    def _accept(self, spec: Spec, dry_run: DryRunResult) -> None:
        self.spec, self.violations, self.dry_run = spec, [], dry_run
        self.untried = self._refused = self.retry_at = None

    def last_valid(self, serving: ModelServing, children: ChildIndex) -> Spec | None:
        if self.spec is None:
            revisions = children.of_kind(kinds.CONTROLLER_REVISION)
            self.spec = last_valid_spec(serving, revisions, children.pods(), self._max_pods)
        return self.spec


def _version_of(serving: ModelServing) -> object:
    """The queue is in the metadata, where an edit makes no new generation."""
    return serving.metadata.generation, scheduling.queue_of(serving)


def _has_passed(serving: ModelServing) -> bool:
    """By the stored status, an earlier run has tried this spec's templates and they passed."""
    available = serving.status.condition(AVAILABLE)
    return (
        available is not None
        and available.observed_generation == serving.metadata.generation
        and available.reason not in (Reason.INVALID_SPEC, Reason.CREATION_FAILED)
    )
