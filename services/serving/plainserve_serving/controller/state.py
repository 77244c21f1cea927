"""What serving remembers of one ModelServing between reconciles. A restart rebuilds all of it."""

from collections.abc import Mapping
from copy import copy, deepcopy
from datetime import datetime, timedelta

from msgspec.structs import replace

from plainserve.api import kinds
from plainserve.api.kinds import ControllerRevision, ModelServing
from plainserve.api.meta import utc_now
from plainserve.api.names import Slot
from plainserve.api.status import Progress, ServingStatus
from plainserve.failure import Failure
from plainserve.failure.ranking import rank
from plainserve.kube.backoff import WriteBackoff
from plainserve_serving import status
from plainserve_serving.controller.backoff import CreateBackoff
from plainserve_serving.controller.dry_run import DryRunResult
from plainserve_serving.controller.hidden import HiddenChildren
from plainserve_serving.controller.spec_cache import SpecCache
from plainserve_serving.failures import restore
from plainserve_serving.failures.history import FailureHistory
from plainserve_serving.failures.index import FailureIndex
from plainserve_serving.failures.tracker import FailureTracker
from plainserve_serving.failures.unfinished import Write, stuck_failure, write_failure
from plainserve_serving.planner.children import Children
from plainserve_serving.planner.commits import pin_commits
from plainserve_serving.planner.context import PlanInput
from plainserve_serving.planner.dependents import (
    DependentsPlan,
    ObservedDependents,
    plan_dependents,
)
from plainserve_serving.planner.incremental import IncrementalPlanner
from plainserve_serving.planner.plan import Plan
from plainserve_serving.planner.restart import resume
from plainserve_serving.planner.scaling import group_weight
from plainserve_serving.rollback.guard import RollbackGuard
from plainserve_serving.spec import Spec
from plainserve_serving.spec.revisions import Revision, read_revision
from plainserve_serving.status.counts import GroupCount, ReplicaCounts
from plainserve_serving.status.progress import ProgressPacer, Starting, StartingPods

_POLL_HIDDEN = timedelta(seconds=2)
# Up to these sizes, a plan takes a few milliseconds.
_SMALL_OBJECTS = 100
_SMALL_SPEC_BYTES = 2**16


class RevisionHistory:
    """The revisions that pods still run, and the one that the present update began from."""

    def __init__(self, current: str) -> None:
        self.by_name: Mapping[str, Revision] = {}
        self.current = current
        self.stored: Mapping[str, ControllerRevision] = {}
        """Those that have a ControllerRevision."""

    def observe(self, children: Children) -> None:
        objects = children.of_kind(kinds.CONTROLLER_REVISION)
        by_name = {name.rpartition("-")[2]: stored for name, stored in objects.items()}
        new = (read_revision(by_name[name]) for name in by_name.keys() - self.by_name.keys())
        self.by_name = {**self.by_name, **{r.name: r for r in filter(None, new)}}
        self.stored = by_name

    def commit(self, decided: Plan) -> None:
        if decided.groups is None:
            used = filter(None, map(decided.context.revision, decided.revisions_in_use()))
            self.by_name = {revision.name: revision for revision in used}
            self.current = decided.context.current_revision


class Totals:
    """The counts and the failures over all groups, from which the status is made."""

    def __init__(self) -> None:
        self.counts, self.failures = ReplicaCounts(), FailureIndex(())
        self.stuck: dict[Slot, Failure] = {}

    def recount(self, decided: Plan, failures: Mapping[Slot, Failure]) -> None:
        """Counts the planned groups anew. `failures` are those that stand in them."""
        if decided.groups is None:
            self.counts, self.stuck = ReplicaCounts(), {}
            self.failures = FailureIndex(list(decided.context.spec.roles))
        for group in decided.layout.groups.values():
            self.counts.recount(group, decided.context)
        self.failures.update(decided.groups or (), failures, decided.pods, decided.layout)
        self.stuck = {s: f for s, f in self.stuck.items() if s.group not in decided.layout.groups}
        self.stuck |= {slot: stuck_failure(pod) for slot, pod in decided.stuck.items()}


class ServingState:
    """The pure half of a reconcile. Each part sets its own fields, and nothing else does."""

    def __init__(self, serving: ModelServing, children: Children, max_pods: int) -> None:
        self.uid = serving.uid
        self.children = children
        self.hidden = HiddenChildren()
        self.specs = SpecCache(max_pods)
        self.backoff = CreateBackoff()
        self.repeats: WriteBackoff[Write] = WriteBackoff()
        self._history = FailureHistory(serving.status)
        restored = restore.restore_failures(serving, children.pods())
        self.tracker = FailureTracker(restored, self._history)
        self._pacer = ProgressPacer()
        self.planner = IncrementalPlanner()
        self._revisions = RevisionHistory(serving.status.current_revision)
        self._totals = Totals()
        self.commits: Mapping[str, str] = {}
        """By revision, the commit of the model that its new pods are to fetch."""
        self.guard: RollbackGuard
        """That of the last plan."""

    def is_large(self, serving: ModelServing) -> bool:
        spec = self.specs.untried or self.specs.spec
        wanted = spec.groups.count * group_weight(spec) if spec else 0
        objects = max(wanted, self.children.count, len(self.planner.layout.groups))
        return objects > _SMALL_OBJECTS or len(serving.raw_spec) > _SMALL_SPEC_BYTES

    def read_spec(self, serving: ModelServing, *, has_volcano: bool = False) -> None:
        """For a new generation."""
        self.specs.read(serving, self.children, has_volcano=has_volcano)
        self.backoff.reset()
        self.repeats = WriteBackoff()

    def hold_back(self, dry_run: DryRunResult) -> None:
        """No running pod makes way for these, until the back-off has them tried again."""
        rejected = {*self.specs.dry_run.rejected, *dry_run.rejected}
        self.specs.dry_run = DryRunResult([], dry_run.rejection, rejected)
        self.backoff.postpone(utc_now())

    def fork(self, children: Children) -> "ServingState":
        """A copy whose plans leave this one as it is."""
        fork = copy(self)
        fork.children, fork.planner, fork._totals = children, self.planner.fork(), Totals()
        fork._history, fork._pacer = self._history.fork(), copy(self._pacer)
        fork.tracker, fork._revisions = self.tracker.fork(fork._history), copy(self._revisions)
        fork.backoff, fork.repeats = copy(self.backoff), deepcopy(self.repeats)
        return fork

    def plan(
        self, serving: ModelServing, spec: Spec, now: datetime, *, may_update: bool = True
    ) -> Plan:
        revisions, dry_run = self._revisions, self.specs.dry_run
        self.repeats.forget_settled(now)
        if self.planner.plans_whole:
            revisions.observe(self.children)
        self.guard = RollbackGuard(spec, serving.status, revisions.by_name, revisions.stored)
        spec = self.guard.spec
        accepted = not (self.specs.violations or dry_run.rejection)
        context = PlanInput(
            spec,
            revisions.by_name,
            # After a rollback it is the failed revision's groups that are abandoned.
            spec.revision.name if self.guard.has_rolled_back else revisions.current,
            self.tracker.failures,
            now,
            # No pod is made from a revision before that is stored.
            may_update=may_update and accepted and spec.revision.name in revisions.stored,
            rejected=dry_run.rejected,
            exhausted=self.backoff.exhausted,
            blocked={slot.group for slot in self.backoff.rejections if self.backoff.is_held(slot)},
            kept=self.guard.kept,
        )
        if not self.planner.has_planned:
            pods = self.children.pods()
            known = restore.restore_layout(serving, pods, revisions.by_name)
            self.planner.start_from(resume(serving, known, pods, context))
        updated, groups = self._totals.counts[GroupCount.UPDATED], self.planner.layout.groups
        unhindered = accepted and self.backoff.retry_at is None and not self.backoff.rejections
        steady = updated == len(groups) == spec.groups.count and unhindered
        # A rollback's deadline may run in a group in which nothing changes.
        steady &= not self.guard.is_watching
        return self.planner.plan(self.children, context, steady=steady)

    def with_doomed_failures(self, serving: ModelServing, decided: Plan) -> ServingStatus | None:
        """The stored status, with the failures of the pods that an update takes in its history.

        None if those pods have no failure.
        """
        doomed = {pod.uid for unit in decided.premises.within_budget for pod in unit}
        failures = self.tracker.in_groups(decided.groups) if doomed else {}
        ending = {slot: f for slot, f in failures.items() if f.pod_uid in doomed}
        for slot, failure in sorted(ending.items()):
            self._history.end(slot, failure, failure.version, decided.context.now)
        return replace(serving.status, recent_failures=self._history.entries) if ending else None

    def commit(self, decided: Plan, *, streaming: bool) -> None:
        """Makes a plan's decisions ours. They hold from here on, even if a write fails."""
        self.planner.commit(decided)
        self._revisions.commit(decided)
        self.tracker.expire(decided, streaming=streaming)

    def dependents(
        self, serving: ModelServing, spec: Spec, decided: Plan, existing: ObservedDependents
    ) -> DependentsPlan:
        """After a plan has been committed."""
        dependents = plan_dependents(
            serving,
            decided,
            existing,
            self.tracker.failures,
            spec_is_valid=not self.specs.violations,
            own_revision=spec.revision.name,
            refused=self.backoff.rejections,
        )
        self.commits = pin_commits(decided, self._revisions.stored, self.children, dependents)
        return dependents

    def status(
        self, serving: ModelServing, decided: Plan, starting: Starting | None = None
    ) -> ServingStatus:
        """After a plan has been committed, and its creations tried."""
        totals, context, rejections = self._totals, decided.context, self.backoff.rejections
        totals.recount(decided, {**self.tracker.in_groups(decided.groups), **rejections})
        writes = self.repeats.persistent_errors()
        write = min(writes, key=lambda write: (not write.is_vital, write), default=None)
        write_problem = write and write_failure(write, writes[write], context.now)
        inputs = status.StatusInputs(
            totals.failures,
            self.specs.dry_run.rejection,
            self.specs.violations,
            confirmed=self.tracker.snapshots_seen > 0,
            blockers=[
                *self._either_sort(decided),
                *([write_problem] if write and write_problem and write.is_vital else ()),
                *self.guard.blockers(),
            ],
            stuck=totals.stuck[min(totals.stuck)] if totals.stuck else None,
            notice=write_problem,
        )
        layout = self.planner.layout
        summary = status.summarise(serving, layout, totals.counts, context, inputs)
        wanted = self.guard.complete(summary, decided, layout, rejections)
        problems = (wanted.failure, inputs.rejection, inputs.stuck, inputs.notice, *inputs.blockers)
        standing = {problem.reason for problem in problems if problem}
        self._history.follow_shown(serving.status.failure, standing, context.now)
        model = wanted.model_status
        model = model and replace(model, progress=self._progress(serving, starting, context.now))
        return replace(wanted, model_status=model, recent_failures=self._history.entries)

    def _progress(
        self, serving: ModelServing, starting: Starting | None, now: datetime
    ) -> Progress | None:
        reports, models = starting or ({}, None)
        pods = StartingPods(serving, reports, self.planner.layout, self.tracker.failures)
        return self._pacer.show(pods, models, now)

    def _either_sort(self, decided: Plan) -> list[Failure]:
        """The first failure of a pod and the first rejection, as each may outrank the other."""
        if not (rejections := self.backoff.rejections):
            return []
        ranked = rank(self.tracker.failures, decided.pods, list(decided.context.spec.roles))
        return [*(failure for _, failure in ranked[:1]), rejections[min(rejections)]]

    def requeue_at(self, decided: Plan, now: datetime) -> datetime | None:
        times = (
            decided.requeue_at,
            self.planner.requeue_at,
            self.specs.retry_at,
            self.backoff.retry_at,
            self.backoff.look_at,
            self.guard.due_at,
            self.repeats.next_look(now),
            self._pacer.due_at,
            now + _POLL_HIDDEN if self.hidden else None,
        )
        return min(filter(None, times), default=None)
