"""Saves and restores objects as a backup tool does: without status, UIDs and owners."""

from plainserve.api import kinds
from plainserve.kube.errors import ApiError

CHILDREN = (kinds.POD, kinds.SERVICE, kinds.CONTROLLER_REVISION)


def objects_of(stack, name, of_kinds=CHILDREN):
    found = ((kind, obj) for kind in of_kinds for obj in stack.list(kind).values())
    return [(kind, obj) for kind, obj in found if obj["metadata"]["name"].startswith(name)]


def backed_up(obj):
    metadata = {k: v for k, v in obj["metadata"].items() if k in ("name", "labels", "annotations")}
    copy = {k: v for k, v in obj.items() if k != "status"} | {"metadata": metadata}
    if "clusterIPs" in copy.get("spec", {}) and copy["spec"]["clusterIP"] != "None":
        del copy["spec"]["clusterIP"], copy["spec"]["clusterIPs"]
    return copy


def restore(stack, kind, obj):
    """As a backup tool does, it leaves an object that is there already."""
    try:
        stack.cluster.create(kind, stack.namespace, backed_up(obj))
    except ApiError as error:
        if not error.conflict:
            raise
