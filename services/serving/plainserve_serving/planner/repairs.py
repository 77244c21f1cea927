"""The patches that give a model's objects our labels, annotations and owner back."""

from collections.abc import Mapping

from plainserve.api import labels
from plainserve.api.meta import Json, Object, adoption
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.failure import Failure
from plainserve_serving.manifests import children
from plainserve_serving.planner.layout import Replica
from plainserve_serving.spec.revisions import RoleTemplate

Values = Mapping[str, str | None]
"""Labels or annotations. None stands for one that must be absent."""


def metadata_patch(owner: Object, child: Object, own_labels: Values, annotations: Values) -> Json:
    """Empty if nothing is amiss. Others' labels and annotations stay."""
    has = child.metadata
    changes: Json = {
        "labels": _differing({labels.SERVING_NAME: owner.name, **own_labels}, has.labels),
        "annotations": _differing(annotations, has.annotations),
    }
    if child.controller is None:
        changes |= adoption(child, children.owner_reference(owner))
    changes = {field: value for field, value in changes.items() if value}
    return {"metadata": changes} if changes else {}


def pod_labels(
    owner: Object, slot: Slot, replica: Replica, template: RoleTemplate | None, target: Slot | None
) -> Values:
    scale_target = {labels.SCALE_TARGET: "true" if slot == target else None}
    if children.is_kthenas(replica.pods[slot.position]):
        return scale_target
    # A ModelBooster's Service selects pods by the labels that it puts in the template.
    given = template.at(slot.position).get("metadata", {}).get("labels", {}) if template else {}
    boosters = {key: value for key, value in given.items() if key.startswith(labels.BOOSTER_PREFIX)}
    ours = children.pod_labels(owner, slot, replica.revision, replica.role_hash)
    return {**boosters, labels.ENTRY: None, **ours, **scale_target}


def pod_annotations(
    owner: Object, slot: Slot, pod: Pod, failure: Failure | None, *, gang: bool
) -> Values:
    has, annotations = pod.metadata.annotations, dict[str, str | None]()
    if failure is None or failure.pod_uid == pod.uid:
        # Left in place, it would bring an old failure back after a restart.
        annotations[labels.INHERITED_FAILURE] = None
    elif failure.version < pod.version and labels.INHERITED_FAILURE not in has:
        annotations[labels.INHERITED_FAILURE] = children.encode_failure(failure)
    # Also one that another scheduler has placed: Volcano counts it for the gang once it has these.
    if gang and labels.POD_GROUP not in has:
        annotations |= children.gang_annotations(owner, slot)
    return annotations


def _differing(wanted: Values, has: Mapping[str, str]) -> Values:
    return {key: value for key, value in wanted.items() if has.get(key) != value}
