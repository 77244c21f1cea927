"""Finds the crash loop of a LeaderWorkerSet, which only its Events show.

By default it deletes a whole group when one of its containers restarts, so the pods are always
new. It writes the same Event when a worker is deleted, so one alone is no loop.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from plainserve.api.pod import Pod
from plainserve.failure import Failure
from plainserve_cli.commands.why.adapters.base import is_probed
from plainserve_cli.commands.why.outages import Outage
from plainserve_cli.commands.why.refusals import WorkloadEvent

_RECREATED = ("RecreateGroup", "RecreateGroupOnPodRestart")  # the second is its earlier name
_MESSAGE = re.compile(r"pod (\S+) failed, deleted leader pod (\S+) to recreate group (\d+)")
# A round includes the old pods' shutdown, and rounds differ in length.
_ROUNDS_OF_PATIENCE = 2
_SHORT_ROUND = timedelta(minutes=5)
_FIX = (
    "The pod's log goes with it. To keep the pod and see the cause, set the restartPolicy of "
    "leaderWorkerTemplate to None, or follow the pod's log until it ends."
)


class Recreations(NamedTuple):
    """How often one group has been recreated, and the pod that was blamed last."""

    group: str
    leader: str
    pod: str
    times: int
    first: datetime
    last: datetime

    def is_loop(self, pods: Sequence[Pod], size: int, now: datetime) -> bool:
        """Whether it goes on, given the group's present pods."""
        if self.times < 2:
            return False
        round_ = (self.last - self.first) / (self.times - 1)
        patient_until = self.last + round_ * _ROUNDS_OF_PATIENCE
        by_name = {pod.name: pod for pod in pods if not pod.terminating}
        leader, blamed = by_name.get(self.leader), by_name.get(self.pod)
        if leader is None:
            return now <= patient_until
        if leader.metadata.creation_timestamp > max(patient_until, self.last + _SHORT_ROUND):
            return False  # something else has replaced the group since
        if blamed is None or len(by_name) < size or not all(p.ready for p in by_name.values()):
            return True
        # With no probe it is ready in every round, so only outliving one shows that it is well.
        return not is_probed(blamed) and round_ <= _SHORT_ROUND and now <= patient_until

    def as_failure(self) -> Failure:
        summary = f"group {self.group} has been recreated {self.times} times"
        return Failure(
            Outage.GROUP_RECREATED,
            summary,
            pod=self.pod,
            summary=summary,
            evidence=f"Pod {self.pod} failed, so LeaderWorkerSet deleted the whole group.",
            hint=_FIX,
            first_seen_time=self.first,
        )


def recreations(events: Iterable[WorkloadEvent]) -> list[Recreations]:
    """Of each group, from the Events of one set. Those before its last edit do not count."""
    by_group: dict[str, list[tuple[WorkloadEvent, re.Match[str]]]] = defaultdict(list)
    for event in sorted(events, key=lambda event: event.time):
        if event.reason == "CreatingRevision":
            by_group.clear()
        elif event.reason in _RECREATED and (match := _MESSAGE.search(event.message)):
            by_group[match[3]].append((event, match))
    return [
        Recreations(
            group,
            leader=seen[-1][1][2],
            pod=seen[-1][1][1],
            times=sum(event.times for event, _ in seen),
            first=min(event.first_time for event, _ in seen),
            last=seen[-1][0].time,
        )
        for group, seen in by_group.items()
    ]
