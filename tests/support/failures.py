"""Failures, and states of the pod that has them."""

from plainserve.failure import Failure
from tests.support.pods import pod


def failure(reason, version=5, **fields):
    defaults = {
        "pod_uid": "first",
        "workload_uid": "owner",
        "container": "engine",
        "message": reason,
    }
    return Failure(
        reason=reason, pod="m-0-leader-0-0", resource_version=str(version), **defaults | fields
    )


def state(version, *containers, uid="first", metadata=None, **fields):
    return pod(
        *containers,
        metadata={"resourceVersion": str(version), "uid": uid} | (metadata or {}),
        **fields,
    )
