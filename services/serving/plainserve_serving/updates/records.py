"""Begins the record of an update, and reads from the records which revision is to run.

To the planner, a pending or failed trial and a rollback are alike: the user's spec with the
templates of an earlier revision. The spec itself is never written.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime

from msgspec.structs import replace

from plainserve.api import labels
from plainserve.api.meta import whole_seconds
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.api.updates import HELD_BACK, IN_TRIAL, PROVEN, Outcome, UpdateRecord
from plainserve.failure import Failure, retries
from plainserve_serving.planner.layout import Layout, observe
from plainserve_serving.spec import RolloutPolicy, Spec
from plainserve_serving.spec.revisions import Revision


@dataclasses.dataclass(frozen=True, slots=True)
class Records:
    """A model's records, by revision. Anyone who may edit them can make them point anywhere."""

    by_revision: Mapping[str, UpdateRecord]
    revision: Callable[[str], Revision | None]
    """None if its templates are lost."""

    def trail(self, name: str) -> list[str]:
        """This revision, the one that runs instead if it is held back, and so on."""
        names: list[str] = []
        while name not in names:
            names.append(name)
            name = self.by_revision[name].restored_revision if self._is_held(name) else name
        return names

    def to_run(self, name: str) -> Revision | None:
        """The revision that runs while this one is the spec's."""
        last = self.trail(name)[-1]
        return None if self._is_held(last) else self.revision(last)

    def _is_held(self, name: str) -> bool:
        return name in self.by_revision and self.by_revision[name].outcome in HELD_BACK

    def fallback(self, name: str) -> Revision | None:
        """The revision that a failure of this one would return to."""
        record = self.by_revision.get(name)
        if record is None or record.outcome is Outcome.GOOD or record.from_revision == name:
            return None
        has_failed_since = self._is_held(record.from_revision)
        return None if has_failed_since else self.revision(record.from_revision)

    def is_proven(self, name: str) -> bool:
        """One without a record is what an earlier release had to return to."""
        return name not in self.by_revision or self.by_revision[name].outcome in PROVEN


class Running:
    """What a model's pods show at the start of an update, whatever the spec wants of them."""

    def __init__(self, pods: Mapping[Slot, Pod], failures: Mapping[Slot, Failure]) -> None:
        self._pods, self._failures = pods, failures
        layout = observe(Layout(), pods, _labelled_origin)
        self._replicas = [(slot.role, r) for slot, r in layout.replicas() if r.pods]
        self.serves = any(
            group.replicas
            and {role for role, _ in group.replicas}
            == {role for (role, _), replica in group.replicas.items() if replica.ready}
            for group in layout.members()
        )

    @property
    def placed_replicas(self) -> int:
        return sum(all(pod.scheduled for pod in r.pods.values()) for _, r in self._replicas)

    @property
    def revisions(self) -> list[str]:
        return sorted({replica.revision for _, replica in self._replicas})

    def has_pods_for(self, spec: Spec) -> bool:
        hashes = {replica.role_hash for _, replica in self._replicas}
        return all(template.hash in hashes for template in spec.templates_in_use())

    def serves_on(self, revision: Revision) -> bool:
        """By role hashes, since an update of one role leaves the others their labels."""
        ready = {(role, replica.role_hash) for role, replica in self._replicas if replica.ready}
        shared = {role for role, _ in ready} & revision.roles.keys()
        own = {(role, revision.roles[role].hash) for role in shared}
        return self.serves and bool(own) and own <= ready

    def is_whole_on(self, spec: Spec) -> bool:
        """Every role replica that this spec asks for is ready on its templates."""
        ready = Counter((role, r.role_hash) for role, r in self._replicas if r.ready)
        return all(
            ready[role, template.hash] >= spec.groups.count * spec.roles[role].count
            for role, template in spec.revision.roles.items()
        )

    def is_broken(self, revision: str) -> bool:
        """Nothing serves, and this revision's pods will not recover by themselves."""
        return not self.serves and any(
            failure.cause in retries.FUTILE
            or (
                failure.exit_code is not None
                and retries.tries(failure, self._pods[slot]) >= retries.MOST_TRIES
            )
            for slot, failure in self._failures.items()
            if failure.revision == revision and slot in self._pods
        )


def _labelled_origin(_: Slot, pod: Pod) -> tuple[str, str]:
    own = pod.metadata.labels
    return own.get(labels.REVISION, ""), own.get(labels.ROLE_TEMPLATE_HASH, "")


def begin(
    spec: Spec, former: str, records: Records, running: Running, now: datetime
) -> UpdateRecord:
    """The record of a revision that has become the spec's. `former` was the spec's before it."""
    own, began = spec.revision.name, whole_seconds(now)
    previous = records.to_run(former)
    source = _last_to_serve(previous, records, running)
    if own in (revision.name for revision in (previous, source) if revision):
        # A return to what runs, or served last, takes up where that revision left off.
        earlier = records.by_revision.get(own) or UpdateRecord(Outcome.GOOD, began)
        if earlier.outcome not in HELD_BACK:
            return replace(earlier, began=began)
    record = UpdateRecord(Outcome.ROLLING_OUT, began, replicas=running.placed_replicas)
    if source and source.name != own:
        record = replace(
            record, from_revision=source.name, rollback_on_request=running.is_broken(source.name)
        )
    unfinished = records.by_revision.get(previous.name) if previous else None
    if unfinished and unfinished.outcome is Outcome.ROLLING_OUT and not running.serves:
        # That update has taken down the pods that would have told of these.
        record = replace(
            record,
            replicas=max(record.replicas, unfinished.replicas),
            rollback_on_request=record.rollback_on_request or unfinished.rollback_on_request,
        )
    if spec.trial and previous and running.serves and not running.has_pods_for(spec):
        # An update that has replaced nothing yet is dropped. Were it only halted, its extra group
        # would keep its GPUs, and take requests, for as long as a failed trial stands.
        if source and source.name != own and running.is_whole_on(with_revision(spec, source, {})):
            previous = source
        return replace(record, outcome=Outcome.IN_TRIAL, restored_revision=previous.name)
    return record


def _last_to_serve(
    previous: Revision | None, records: Records, running: Running
) -> Revision | None:
    if previous and records.is_proven(previous.name):
        return previous
    earlier = records.fallback(previous.name) if previous else None

    def candidates() -> Iterator[Revision | None]:
        yield from (earlier, previous)
        yield from map(records.revision, running.revisions)

    return next(filter(running.serves_on, filter(None, candidates())), earlier)


def released(spec: Spec, records: Records, now: datetime) -> UpdateRecord | None:
    """The spec's record, if it holds the update back and no longer may, or no longer can."""
    record = records.by_revision[spec.revision.name]
    is_wanted = spec.trial if record.outcome in IN_TRIAL else spec.rollback_after is not None
    if record.outcome not in HELD_BACK or (is_wanted and records.to_run(spec.revision.name)):
        return None
    return replace(rolling_out(record), began=whole_seconds(now))


def rolling_out(record: UpdateRecord) -> UpdateRecord:
    return replace(
        record, outcome=Outcome.ROLLING_OUT, ended=None, failure=None, restored_revision=""
    )


def may_roll_back(spec: Spec, record: UpdateRecord) -> bool:
    is_requested = spec.settings.get("rolloutStrategy", {}).get("autoRollback", False)
    return spec.rollback_after is not None and (is_requested or not record.rollback_on_request)


def with_revision(spec: Spec, revision: Revision, counts: Mapping[str, int]) -> Spec:
    """`counts` has the replicas that the revision's roles had, for those that the spec lacks."""
    keeps_last = all(policy.keeps_last for policy in spec.roles.values())
    roles = {
        role: spec.roles.get(role) or RolloutPolicy(counts.get(role, 1), keeps_last=keeps_last)
        for role in revision.roles
    }
    return dataclasses.replace(spec, revision=revision, roles=roles)


def without_partitions(spec: Spec) -> Spec:
    """A partition protects the revision that served, and never one that has failed."""
    roles = {role: dataclasses.replace(policy, partition=0) for role, policy in spec.roles.items()}
    groups = dataclasses.replace(spec.groups, partition=0)
    return dataclasses.replace(spec, groups=groups, roles=roles)
