"""Reconciles one ModelServing. `Reconciler.reconcile` has the steps in order."""

import logging
from datetime import datetime
from functools import partial
from typing import TypeVar

from prometheus_client import Counter

from plainserve.api import kinds
from plainserve.api.kinds import ModelServing
from plainserve.api.meta import Key, Object, utc_now
from plainserve.kube.client import Client
from plainserve.kube.offload import Compute, Offload
from plainserve.service.events import EventRecorder
from plainserve.service.kthena import TakeOver
from plainserve_serving.controller.batches import RequestShares
from plainserve_serving.controller.budgets import BudgetKeeper
from plainserve_serving.controller.caches import Caches
from plainserve_serving.controller.creator import Creator
from plainserve_serving.controller.deletion import follow_deletion
from plainserve_serving.controller.dry_run import DryRunResult, try_pods, untried
from plainserve_serving.controller.executor import Executor
from plainserve_serving.controller.hidden import UnlabelledPods
from plainserve_serving.controller.meanwhile import Meanwhile
from plainserve_serving.controller.premises import PremiseCheck
from plainserve_serving.controller.state import ServingState
from plainserve_serving.controller.status_writer import StatusWriter
from plainserve_serving.grpc.extractor_client import Subscription
from plainserve_serving.manifests.children import is_kthenas
from plainserve_serving.planner.children import Children
from plainserve_serving.planner.dependents import ObservedDependents
from plainserve_serving.planner.plan import Plan
from plainserve_serving.planner.role_events import role_events
from plainserve_serving.rollback.guard import remembered
from plainserve_serving.spec import Spec
from plainserve_serving.status.without_plan import summarise_invalid

T = TypeVar("T", bound=Object)

RECREATIONS = Counter("plainserve_serving_recreations", "Times that recovery rebuilt pods.")

_REPLAN_SECONDS = 0.25

log = logging.getLogger(__name__)


class Reconciler:
    """Brings each ModelServing's pods and status in line with its spec."""

    def __init__(
        self,
        client: Client,
        caches: Caches,
        subscription: Subscription,
        writer: StatusWriter,
        events: EventRecorder,
        take_over: TakeOver,
        budgets: BudgetKeeper,
        max_pods: int,
    ) -> None:
        self._client = client
        self._caches = caches
        self._subscription = subscription
        self._writer = writer
        self._events = events
        self._take_over = take_over
        self._budgets = budgets
        self._max_pods = max_pods
        self._shares, self._offload = RequestShares(), Offload()
        self._unlabelled = UnlabelledPods(client)
        self._states: dict[Key, ServingState] = {}

    def keys_with_failures(self) -> list[Key]:
        return [key for key, state in self._states.items() if state.tracker.failures]

    async def reconcile(self, key: Key) -> float | None:
        """Returns the seconds until it wants to run again, if it does."""
        client, caches = self._client, self._caches
        # 1. Observe.
        serving = caches.servings.store.get(key)
        if serving is None or serving.terminating:
            self._take_over.leaves_alone(key, foreign=False)
            self._forget(key)
            return await follow_deletion(client, caches, self._writer, serving) if serving else None
        if (state := await self._observe(serving)) is None:
            return None
        if await state.hidden.search(self._unlabelled, serving, state.children):
            return 0
        compute = self._compute_for(serving, state)
        meanwhile = Meanwhile(caches, self._subscription, self._writer, compute, serving, state)
        await meanwhile.during(self._dry_run(serving, state))
        if (spec := state.specs.last_valid(serving, state.children)) is None:
            pods, violations = state.children.pods(), state.specs.violations
            await self._writer.write(
                serving, summarise_invalid(serving, pods, violations, utc_now())
            )
            return _seconds_until(state.specs.retry_at)

        # 2. Plan.
        decided = await compute(partial(state.plan, serving, spec, utc_now()))
        existing = self._existing(state, decided)
        premises = PremiseCheck(client, caches, serving, state, decided)
        if not await meanwhile.during(premises.passes(existing)):
            return _REPLAN_SECONDS
        # An update's first deletions are conditional, so they come before the plan is made ours.
        if doomed := state.with_doomed_failures(serving, decided):
            serving = await self._writer.write(serving, doomed)
        if not await meanwhile.during(premises.spend_budget()):
            return _REPLAN_SECONDS
        self._announce(serving, state, decided)
        state.commit(decided, streaming=self._subscription.streaming)
        dependents = await compute(partial(state.dependents, serving, spec, decided, existing))

        # 3. Create.
        creator = Creator(client, caches, serving, state, decided)
        await meanwhile.during(creator.run(dependents, self._shares, compute))
        if creator.found or meanwhile.wrote:
            return _REPLAN_SECONDS

        # 4. Write the status, so that a failure is stored before its pod is deleted.
        starting = self._subscription.starting(key)
        wanted = await compute(partial(state.status, serving, decided, starting))
        written = await self._writer.write(serving, wanted, may_wait=not decided.delete)

        # 5. Delete and repair.
        executor = Executor(client, caches, state.repeats)
        unfinished = await executor.delete(decided.delete, dependents.remove)
        unfinished |= await executor.change(dependents.change)
        unfinished |= remembered(written.status) != remembered(serving.status)
        self._budgets.follow(serving, state.planner.layout, decided.context)

        if creator.error is not None:
            raise creator.error
        if decided.is_empty and dependents.is_empty:
            state.planner.settle()
        if unfinished or creator.wrote:
            return 0
        return _seconds_until(state.requeue_at(decided, utc_now()))

    async def _observe(self, serving: ModelServing) -> ServingState | None:
        """Brings the state up to date. None if the model is Kthena's."""
        key, subscription = serving.key, self._subscription
        state, cached = self._states.get(key), self._caches.children_of(key)
        state = state if state and state.uid == serving.uid else None
        if state and state.hidden:
            cached = await state.hidden.beside(cached, self._client, key)
        children = state.children if state else Children(serving)
        changed = children.refresh(cached)
        pods = children.pods(changed).values()
        if self._take_over.leaves_alone(key, foreign=any(map(is_kthenas, pods))):
            self._forget(key)
            return None
        state = self._states[key] = state or ServingState(serving, children, self._max_pods)
        if not state.specs.has_read(serving):
            read = partial(state.read_spec, serving, has_volcano=self._caches.pod_groups.served)
            await self._compute_for(serving, state)(read)
        # All that a plan depends on, besides its groups' own objects and failures.
        surroundings = (
            serving.metadata.generation,
            serving.metadata.annotations,
            serving.metadata.labels,
            remembered(serving.status),
            subscription.streaming,
            self._caches.pod_groups.served,
            self._caches.has_sub_groups,
        )
        state.planner.note_changes(changed, surroundings)
        self._take_reports(serving, state)
        return state

    def _compute_for(self, serving: ModelServing, state: ServingState) -> Compute:
        return self._offload.for_object(serving.namespace, large=state.is_large(serving))

    def _take_reports(self, serving: ModelServing, state: ServingState) -> None:
        stream, tracker, now = self._subscription, state.tracker, utc_now()
        if tracker.snapshots_seen != stream.snapshots:
            tracker.take_snapshot(stream.snapshots, stream.snapshot, state.children.pods(), now)
        tracker.take_reports(serving, stream.take(serving.key), now)
        if healed := stream.take_healed(serving.key):
            tracker.take_healed(serving, healed, state.children.pods())

    def _forget(self, key: Key) -> None:
        self._states.pop(key, None)
        self._subscription.take(key)
        self._subscription.take_healed(key)
        self._writer.forget(key)
        self._budgets.forget(key)

    async def _dry_run(self, serving: ModelServing, state: ServingState) -> None:
        """Asks the API server about a new spec's templates, and again while it refuses them."""

        async def result_for(spec: Spec) -> DryRunResult:
            pods = untried(spec, state.children.pods())
            return await try_pods(self._client, serving, spec, pods, state.backoff)

        specs = state.specs
        if candidate := specs.candidate(utc_now()):
            specs.judge(candidate, await result_for(candidate), utc_now())
            state.planner.unsettle_all()
        elif specs.spec and specs.dry_run.rejection and state.backoff.is_due(utc_now()):
            specs.dry_run = await result_for(specs.spec)

    def _announce(self, serving: ModelServing, state: ServingState, decided: Plan) -> None:
        # The first plan after a restart finds what an earlier run has told of already.
        if state.planner.has_planned or not serving.status.conditions:
            for reason, text in role_events(serving.name, decided.previous, decided.layout):
                self._events.normal(serving, reason, text)
        if decided.recreations:
            RECREATIONS.inc(decided.recreations)
            log.info("recreating pods", extra={"object": "/".join(serving.key)})

    def _existing(self, state: ServingState, decided: Plan) -> ObservedDependents:
        def staying(kind: kinds.Kind[T]) -> dict[str, T]:
            owned = state.children.of_kind(kind, decided.groups)
            return {name: obj for name, obj in owned.items() if not self._caches.deletion_sent(obj)}

        return ObservedDependents(
            staying(kinds.CONTROLLER_REVISION),
            staying(kinds.SERVICE),
            staying(kinds.POD_GROUP) if self._caches.pod_groups.served else None,
            self._caches.has_sub_groups,
        )


def _seconds_until(time: datetime | None) -> float | None:
    return None if time is None else max((time - utc_now()).total_seconds(), 0)
