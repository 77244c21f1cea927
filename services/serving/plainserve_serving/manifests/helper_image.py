"""Gives a new pod the present helper image, as the tag that its template names may be gone."""

import msgspec

from plainserve.api import labels
from plainserve.api.labels import HelperImage
from plainserve.api.meta import Json, Object


def with_present_helper(owner: Object, pod_spec: Json) -> Json:
    """Only the booster knows which images are its own, so it names them on the ModelServing."""
    if not (text := owner.metadata.annotations.get(labels.HELPER_IMAGE)):
        return pod_spec
    try:
        helper = msgspec.json.decode(text, type=HelperImage)
    except msgspec.DecodeError:
        return pod_spec
    stored = pod_spec.get("initContainers") or []
    steps = [
        step | {"image": helper.image}
        if (step.get("name"), step.get("image")) in helper.replaces
        else step
        for step in stored
    ]
    if steps == stored:
        return pod_spec
    secrets, needed = pod_spec.get("imagePullSecrets") or [], {"name": helper.pull_secret}
    if not helper.pull_secret or needed in secrets:
        return pod_spec | {"initContainers": steps}
    # A pod that names a secret loses its ServiceAccount's, which its engine's image may need.
    if not secrets:
        return pod_spec
    return pod_spec | {"initContainers": steps, "imagePullSecrets": [*secrets, needed]}
