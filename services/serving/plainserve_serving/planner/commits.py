"""Keeps all pods of a revision on one commit of their model.

Only a pod has the credentials to ask where a branch points. So the first downloader to finish
reports its commit, the ControllerRevision stores it, and later pods are told to fetch that one.
"""

import re
from collections.abc import Iterator, Mapping

from plainserve.api import kinds, labels
from plainserve.api.meta import Json, Object
from plainserve.api.pod import Pod
from plainserve_serving.planner.dependents import Change, DependentsPlan, Removal
from plainserve_serving.planner.layout import Group
from plainserve_serving.planner.plan import Plan
from plainserve_serving.spec.revisions import Revision

_REPORT = re.compile(r"commit ([0-9a-f]{7,64})\s*")
_FIELD = f"metadata.annotations['{labels.MODEL_COMMIT}']"


def pin_commits(
    plan: Plan, stored: Mapping[str, Object], dependents: DependentsPlan
) -> dict[str, str]:
    """Gives each revision's commit, and adds the writes that keep to it.

    `stored` has the ControllerRevisions, by the name of their revision.
    """
    revisions = {r.name: r for r in map(plan.context.revision, stored) if r and _can_pin(r)}
    if not revisions:
        return {}
    recorded = {
        name: commit
        for name in revisions
        if (commit := stored[name].metadata.annotations.get(labels.MODEL_COMMIT))
    }
    groups = plan.layout.members()
    reports = {group.ordinal: list(_reports(group)) for group in groups}
    commits = dict(recorded)
    _inherit(commits, revisions)
    # Where serving was down while two pods disagreed, the one that answers requests wins.
    everyone = (report for found in reports.values() for report in found)
    for _, revision, commit in sorted(everyone, key=lambda report: not report[0].ready):
        if revision in revisions and revision not in commits:
            commits[revision] = commit
            _inherit(commits, revisions)
    for name in commits.keys() - recorded.keys():
        patch = {"metadata": {"annotations": {labels.MODEL_COMMIT: commits[name]}}}
        dependents.change.append(Change(kinds.CONTROLLER_REVISION, stored[name], patch))

    # A pod that was given a commit is never replaced for this, so no loop can arise.
    strays = {
        ordinal: [
            pod
            for pod, revision, commit in found
            if recorded.get(revision, commit) != commit
            and labels.MODEL_COMMIT not in pod.metadata.annotations
        ]
        for ordinal, found in reports.items()
    }
    for pod in (pod for pods in strays.values() for pod in pods):
        others = (plan.context.group_unit(g).serving for g in groups if not strays[g.ordinal])
        if not pod.ready or any(others):
            dependents.remove.append(Removal(kinds.POD, pod))
    return commits


def with_commit(manifest: Json, commit: str | None) -> Json:
    if commit:
        manifest["metadata"]["annotations"][labels.MODEL_COMMIT] = commit
    return manifest


def _can_pin(revision: Revision) -> bool:
    """Its downloader takes the commit from the pod's annotation."""
    return any(
        ((variable.get("valueFrom") or {}).get("fieldRef") or {}).get("fieldPath") == _FIELD
        for role in revision.roles.values()
        for container in role.entry.get("spec", {}).get("initContainers") or ()
        for variable in container.get("env") or ()
    )


def _inherit(commits: dict[str, str], revisions: Mapping[str, Revision]) -> None:
    """Revisions that have a role in common run side by side as one model."""
    by_role = {
        role.hash: commit
        for name, commit in sorted(commits.items())
        for role in revisions[name].roles.values()
    }
    for name, revision in revisions.items():
        for role in revision.roles.values():
            if role.hash in by_role:
                commits.setdefault(name, by_role[role.hash])


def _reports(group: Group) -> Iterator[tuple[Pod, str, str]]:
    """Each pod whose download has ended, with its revision and its commit."""
    for replica in group.replicas.values():
        for pod in replica.pods.values():
            for container in pod.status.init_container_statuses:
                ended = container.state.terminated
                if ended and container.completed and (report := _REPORT.fullmatch(ended.message)):
                    yield pod, replica.revision, report[1]
