"""Asks the API server whether what a plan takes for granted is so, before pods are deleted for it.

The cache may be behind, a pod that seems gone may only have lost its label, and admission may have
changed its mind about a template since the spec was written.
"""

from plainserve.api import kinds, labels, names
from plainserve.api.kinds import ModelServing
from plainserve.api.meta import utc_now
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.kube.client import Client
from plainserve.kube.errors import ApiError
from plainserve.kube.informer import list_all
from plainserve_serving.controller.batches import in_batches
from plainserve_serving.controller.caches import Caches
from plainserve_serving.controller.dry_run import DryRunResult, refusal, samples, try_pods
from plainserve_serving.controller.state import ServingState
from plainserve_serving.failures import rejections
from plainserve_serving.failures.unfinished import Write, write_failure
from plainserve_serving.planner.dependents import ObservedDependents, needs_of_replacements
from plainserve_serving.planner.plan import Plan


class PremiseCheck:
    """For one plan. Where a premise is wrong, it leaves in the state what the next plan needs."""

    def __init__(
        self, client: Client, caches: Caches, serving: ModelServing, state: ServingState, plan: Plan
    ) -> None:
        self._client, self._caches = client, caches
        self._serving, self._state, self._plan = serving, state, plan

    async def passes(self, existing: ObservedDependents) -> bool:
        premises = self._plan.premises
        return (
            await self._may_adopt()
            and all(await in_batches(self._is_absent, premises.absent))
            and all(await in_batches(self._is_as_cached, premises.failing))
            and await self._can_create_replacements()
            and await self._can_create_their_needs(existing)
        )

    async def _may_adopt(self) -> bool:
        """In an orphan deletion, pods may lose their owner before we see that it is going."""
        orphans = self._state.children.orphans
        return not orphans or await self._client.is_live(kinds.MODEL_SERVING, self._serving)

    async def _is_absent(self, slot: Slot) -> bool:
        name = names.pod_name(self._serving.name, slot)
        live = await self._client.get(kinds.POD, self._serving.namespace, name)
        if live is None or live.terminating or not self._state.children.includes("Pod", live):
            return True
        self._state.hidden.add(kinds.POD, live)
        return False

    async def _is_as_cached(self, pod: Pod) -> bool:
        live = await self._client.get(kinds.POD, *pod.key)
        return live is not None and live.version == pod.version

    async def _can_create_replacements(self) -> bool:
        pods, spec = list(samples(self._plan.premises.creatable.values())), self._plan.context.spec
        result = await try_pods(self._client, self._serving, spec, pods, self._state.backoff)
        if result.rejection:
            self._state.hold_back(result)
        return result.rejection is None

    async def _can_create_their_needs(self, existing: ObservedDependents) -> bool:
        state, creatable = self._state, self._plan.premises.creatable
        needs = needs_of_replacements(self._serving, self._plan, existing) if creatable else []
        for kind, name, manifest, revision, _ in needs:
            has_some = bool(state.children.of_kind(kind))
            error = await refusal(
                self._client, kind, manifest(), state.backoff, may_free_quota=has_some
            )
            if error:
                why = rejections.by_server(error.message)
                failure = rejections.to_failure(why, kind.name, name, str(revision), utc_now())
                state.hold_back(DryRunResult(rejection=failure, rejected=set(creatable)))
                return False
        return True

    async def spend_budget(self) -> bool:
        """Deletes one pod of each unit that an update takes, if nothing has changed since the plan.

        The unit is down from then on, so its other pods can go whenever their turn comes.
        """
        units = self._plan.premises.within_budget
        takes_ready = any(pod.ready for unit in units for pod in unit)
        if takes_ready and not await self._ready_pods_are_ready():
            return False
        # Where an unready pod made the unit free to take, it is that pod that must not change.
        firsts = [min(unit, key=lambda pod: pod.ready) for unit in units]
        return all(await in_batches(self._delete_unchanged, firsts))

    async def _ready_pods_are_ready(self) -> bool:
        selector = {"labelSelector": f"{labels.SERVING_NAME}={self._serving.name}"}
        live, _ = await list_all(self._client, kinds.POD, self._serving.namespace, selector)
        ready = {pod.uid for pod in live if _serves(pod)}
        counted = filter(_serves, self._plan.pods.values())
        return all(pod.uid in ready or pod in self._state.hidden for pod in counted)

    async def _delete_unchanged(self, pod: Pod) -> bool:
        try:
            deleted = await self._client.delete_unchanged(kinds.POD, pod)
        except ApiError as error:
            if not self._state.backoff.is_rejection(error, utc_now()):
                raise
            failure = write_failure(Write("deleted", "Pod", pod.name), error.message, utc_now())
            self._state.hold_back(DryRunResult(rejection=failure))
            return False
        if deleted:
            self._caches.note_deletion(kinds.POD, pod, force=False)
        return deleted


def _serves(pod: Pod) -> bool:
    return pod.ready and not pod.terminating and not pod.disrupted
