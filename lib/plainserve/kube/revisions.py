"""Changes a ControllerRevision's metadata, which the API server makes harder than it sounds.

It refuses any write that changes a byte of `data`, and a patch rewrites `data` in Go's form.
"""

import msgspec

from plainserve.api import kinds, revisions
from plainserve.api.kinds import ControllerRevision
from plainserve.api.meta import Json
from plainserve.kube.client import Client
from plainserve.kube.errors import ApiError

_KIND = kinds.CONTROLLER_REVISION


async def patch_metadata(
    client: Client, revision: ControllerRevision, changes: Json
) -> ControllerRevision:
    manifest = msgspec.json.decode(await client.request("GET", _KIND.path(*revision.key)))
    metadata = manifest["metadata"]
    for field, value in (changes | {"uid": revision.uid}).items():
        metadata[field] = _merged(metadata.get(field), value) if isinstance(value, dict) else value
    try:
        if revisions.is_canonical(revision.data):
            return await client.patch(_KIND, revision, {"metadata": changes})
        return await client.replace(_KIND, manifest)  # format 1 must keep its bytes
    except ApiError as error:
        if not any(cause.field == "data" for cause in error.causes):
            raise
    return await _recreate(client, revision, manifest)


def _merged(values: Json | None, changes: Json) -> Json:
    return {key: text for key, text in ((values or {}) | changes).items() if text is not None}


async def _recreate(
    client: Client, revision: ControllerRevision, manifest: Json
) -> ControllerRevision:
    """Another program has stored it, as in a restore, in a form that no read shows.

    A copy holds the data meanwhile. If we stop halfway, the owner reads that copy as it would the
    original, and deletes it once the original is back.
    """
    metadata = manifest["metadata"]
    del metadata["uid"], metadata["resourceVersion"]
    manifest = manifest | {"data": revisions.encode(manifest["data"])}
    name = revisions.copy_name(revision.name)
    try:
        copy = await client.create(
            _KIND, manifest | {"metadata": metadata | {"name": name, "finalizers": []}}
        )
    except ApiError as error:
        earlier = await client.get(_KIND, revision.namespace, name) if error.conflict else None
        if earlier is None or earlier.terminating or earlier.data != manifest["data"]:
            raise
        copy = earlier
    await client.delete(_KIND, revision)
    recreated = await client.create(_KIND, manifest)
    await client.delete(_KIND, copy)
    return recreated
