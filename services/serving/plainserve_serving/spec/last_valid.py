"""Stores a ModelServing's last valid spec, and reads it back after a restart of serving.

The ControllerRevision of that spec has its templates, and an annotation on it has the rest.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping

import msgspec

from plainserve.api import labels
from plainserve.api.kinds import ControllerRevision, ModelServing
from plainserve.api.meta import Json, Record
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.api.revisions import accepted_order, by_original_name
from plainserve.validation.violation import InvalidSpecError
from plainserve_serving.spec import Spec, is_of_booster, read_spec
from plainserve_serving.spec.revisions import Revision, read_revision

# All of an object's annotations may take 256 KiB. Only a plugin's settings could come near that.
_MOST_BYTES = 2**16


class _RestartSetting(Record, frozen=True):
    restarted_at: str = ""


def record_of(spec: Spec) -> Json:
    """The annotations for the ControllerRevision of a valid spec."""
    text = msgspec.json.encode(spec.settings, order="sorted")
    return {labels.ACCEPTED_SPEC: text.decode()} if len(text) <= _MOST_BYTES else {}


def role_counts(stored: ControllerRevision) -> dict[str, int]:
    """The replicas of each role, when this was last the revision of a valid spec."""
    try:
        text = stored.metadata.annotations[labels.ACCEPTED_SPEC]
        roles = msgspec.json.decode(text)["template"]["roles"]
        return msgspec.convert({role["name"]: role["replicas"] for role in roles}, dict[str, int])
    except (KeyError, TypeError, msgspec.DecodeError):
        return {}


def last_valid_spec(
    serving: ModelServing,
    revisions: Mapping[str, ControllerRevision],
    pods: Mapping[Slot, Pod],
    max_pods: int,
) -> Spec | None:
    for raw in _candidates(serving, by_original_name(revisions), pods):
        with contextlib.suppress(InvalidSpecError):
            return read_spec(serving.name, raw, max_pods, of_booster=is_of_booster(serving))
    return None


def _candidates(
    serving: ModelServing, revisions: Mapping[str, ControllerRevision], pods: Mapping[Slot, Pod]
) -> Iterator[Json]:
    if stored := revisions.get(f"{serving.name}-{serving.status.update_revision}"):
        yield from _recorded(stored)
    elif revisions and not serving.status.update_revision:  # a restore drops the status
        *others, last = sorted(revisions.values(), key=accepted_order)
        if not others or accepted_order(last) > accepted_order(others[-1]):
            yield from _recorded(last)
    # An earlier version kept no record. Then what runs is taken to be what was wanted.
    staying = {slot: pod for slot, pod in pods.items() if not pod.terminating}
    in_use = Counter(pod.metadata.labels.get(labels.REVISION) for pod in staying.values())
    for name, _ in in_use.most_common():
        stored = revisions.get(f"{serving.name}-{name}")
        if stored is not None and (revision := read_revision(stored)):
            yield from _as_running(serving.decode_spec(), revision, staying)
    # Saved in an update, with no order. With no pod to lose, either side is better than none.
    if not pods:
        for name in sorted(revisions):
            yield from _recorded(revisions[name])


def _recorded(stored: ControllerRevision) -> Iterator[Json]:
    if revision := read_revision(stored):
        # Anyone who may edit the ControllerRevision may edit this.
        with contextlib.suppress(KeyError, TypeError, msgspec.DecodeError):
            settings = msgspec.json.decode(stored.metadata.annotations[labels.ACCEPTED_SPEC])
            roles = zip(settings["template"]["roles"], revision.data, strict=False)
            template = settings["template"] | {"roles": [own | kept for own, kept in roles]}
            yield settings | {"template": template}


def _as_running(present: Json, revision: Revision, pods: Mapping[Slot, Pod]) -> Iterator[Json]:
    """With the present spec's other settings, and then without, as they may be the invalid part."""
    per_group = Counter((group, role) for group, role, _ in {slot[:3] for slot in pods})
    counts = {role: count for (_, role), count in reversed(per_group.most_common())}
    roles = [role | {"replicas": counts.get(role["name"], 0)} for role in revision.data]
    groups = {"replicas": len({slot.group for slot in pods})}
    scheduler = next(iter(pods.values())).spec.scheduler_name
    template = present.get("template", {}) | {"roles": roles}
    yield {"schedulerName": scheduler} | present | groups | {"template": template}
    yield groups | {"schedulerName": scheduler, "template": {"roles": roles}}


def with_last_restart(
    serving: ModelServing, earlier: Spec | None, revisions: Mapping[str, ControllerRevision]
) -> Json:
    """The spec, with the `restartedAt` that it may have lost, as to `kubectl replace`.

    The loss would otherwise restart its pods. `earlier` is the last valid spec, if this run of
    serving has seen one.
    """
    spec = serving.decode_spec()
    if spec.get("restartedAt"):
        return spec
    last = earlier.settings.get("restartedAt") if earlier else _stored_restart(serving, revisions)
    return spec | {"restartedAt": last} if last else spec


def _stored_restart(serving: ModelServing, revisions: Mapping[str, ControllerRevision]) -> str:
    if stored := revisions.get(f"{serving.name}-{serving.status.update_revision}"):
        return _recorded_restart(stored)
    # A restore drops the status. Where no order is stored, the last restart's time sorts last.
    restarts = (
        (accepted_order(stored), _recorded_restart(stored)) for stored in revisions.values()
    )
    return max(restarts, default=(0, ""))[1]


def _recorded_restart(stored: ControllerRevision) -> str:
    text = stored.metadata.annotations.get(labels.ACCEPTED_SPEC, "{}")
    try:
        return msgspec.json.decode(text, type=_RestartSetting).restarted_at
    except msgspec.DecodeError:
        return ""
