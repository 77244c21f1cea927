"""The failures of writes that do not hold, and of deletions that do not finish."""

from datetime import datetime
from typing import Literal, NamedTuple

from plainserve.api import kinds, labels
from plainserve.api.meta import EPOCH, Json, Object
from plainserve.api.pod import Pod
from plainserve.api.reasons import Reason
from plainserve.failure import Failure
from plainserve.failure.causes import Source, rule_for
from plainserve.text import one_line
from plainserve_serving.failures.rejections import by_server, noun, own_failure

_UNDONE = rule_for("WriteUndone", Source.FIELDS)
_FINALIZER = rule_for("FinalizerPending", Source.FIELDS)
_KUBELET = rule_for("KubeletNotFinishing", Source.FIELDS)


class Write(NamedTuple):
    """What makes a write the same as an earlier one."""

    verb: Literal["created", "changed", "deleted"]
    kind: str
    name: str
    fields: tuple[str, ...] = ()

    @property
    def is_vital(self) -> bool:
        """Without it the model may get no requests, or lose its pods in the next update."""
        named = set(self.fields) - {f"label {labels.SCALE_TARGET}"}
        relabels = any(field.startswith("label ") for field in named)
        return self.verb == "created" or (self.kind == kinds.POD.name and relabels)


def fields_of(patch: Json) -> tuple[str, ...]:
    metadata = patch.get("metadata", {})
    return (
        *(f"label {key}" for key in metadata.get("labels", ())),
        *(f"annotation {key}" for key in metadata.get("annotations", ())),
        *(["owner"] if "ownerReferences" in metadata else ()),
        *(f"spec.{field}" for field in patch.get("spec", ())),
    )


def write_failure(write: Write, error: str, now: datetime) -> Failure:
    """`error` is the API server's last answer. Without one, the write was taken and then undone."""
    reason = Reason.STUCK_TERMINATING if write.verb == "deleted" else Reason.CREATION_FAILED
    subject, fields = f"the {noun(write.kind)}", ", ".join(write.fields)
    if error:
        summary = f"{subject} cannot be {f'given its {fields}' if fields else write.verb}"
        return own_failure(reason, write.name, summary, *by_server(error)[:2], now)
    summary = f"{subject} keeps {f'losing its {fields}' if fields else 'being deleted'}"
    return own_failure(reason, write.name, summary, "", _UNDONE, now)


def stuck_failure(obj: Object, kind: str = kinds.POD.name) -> Failure:
    if isinstance(obj, Pod) and not obj.metadata.finalizers:
        holder, rule = f"the node {obj.spec.node_name} has not stopped it", _KUBELET
    else:
        holder = f"it is held by the finalizer {', '.join(obj.metadata.finalizers)}"
        rule = _FINALIZER
    summary = f"the {noun(kind)}'s deletion does not finish"
    since = obj.metadata.deletion_timestamp or EPOCH
    return own_failure(Reason.STUCK_TERMINATING, obj.name, summary, one_line(holder), rule, since)
