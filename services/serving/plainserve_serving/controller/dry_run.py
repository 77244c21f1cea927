"""Tries pod templates in a dry run, before any running pod is deleted for their sake."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from plainserve.api import kinds, labels
from plainserve.api.meta import Json, Object, utc_now
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.failure import Failure
from plainserve.kube.client import Client
from plainserve.kube.errors import ApiError
from plainserve.validation.violation import Violation
from plainserve_serving.controller.limits import CreateBackoff
from plainserve_serving.failures import rejections
from plainserve_serving.manifests import children
from plainserve_serving.manifests.children import PodToCreate
from plainserve_serving.spec import Spec
from plainserve_serving.spec.revisions import RoleTemplate
from plainserve_serving.spec.validation import ROLES


@dataclass(slots=True)
class DryRunResult:
    """What the API server has against some templates. Empty if it would take them all."""

    violations: list[Violation] = field(default_factory=list)
    rejection: Failure | None = None
    rejected: Collection[str] = ()
    """The hashes of the roles from which no pod may be created."""


def samples(templates: Iterable[tuple[str, RoleTemplate]]) -> Iterator[PodToCreate]:
    """An entry pod and a worker of each role. Each template comes with its revision."""
    for revision, role in templates:
        for position in range(min(role.size, 2)):
            yield PodToCreate(Slot(0, role.name, 0, position), revision, role)


def untried(spec: Spec, pods: Mapping[Slot, Pod]) -> list[PodToCreate]:
    """Samples of the spec's templates from which no pod exists."""
    proven = {
        (pod.metadata.labels.get(labels.ROLE_TEMPLATE_HASH), min(slot.position, 1))
        for slot, pod in pods.items()
    }
    wanted = samples((spec.revision.name, role) for role in spec.templates_in_use())
    return [pod for pod in wanted if (pod.template.hash, pod.slot.position) not in proven]


async def try_pods(
    client: Client, owner: Object, spec: Spec, pods: list[PodToCreate], backoff: CreateBackoff
) -> DryRunResult:
    result = DryRunResult()
    for pod in pods:
        manifest = children.pod(owner, spec, pod, gang=False)
        if error := await refusal(client, kinds.POD, manifest, backoff):
            rejection = rejections.by_server(error.message)
            name = manifest["metadata"]["name"]
            result.rejection = result.rejection or rejections.to_failure(
                rejection, kinds.POD.name, name, pod.revision, utc_now()
            )
            # All of them, as a group that cannot be completed would only hold GPUs.
            result.rejected = {tried.template.hash for tried in pods}
            if error.invalid and pod.revision == spec.revision.name:
                result.violations += _violations(error, spec, pod)
            elif error.server_error:
                break  # each try may take as long as a webhook's timeout
    return result


async def refusal(
    client: Client,
    kind: kinds.Kind[Object],
    manifest: Json,
    backoff: CreateBackoff,
    *,
    may_free_quota: bool = True,
) -> ApiError | None:
    """Why the API server would not take the object, even once its predecessor is gone."""
    try:
        await client.create(kind, manifest, dry_run=True)
    except ApiError as error:
        # Both come after validation, and the old objects may be what holds the name or quota.
        full = rejections.exhausted_resources(rejections.by_server(error.message))
        if error.reason == "AlreadyExists" or (full and may_free_quota):
            return None
        if not backoff.is_rejection(error, utc_now()):
            raise
        return error
    return None


def _violations(error: ApiError, spec: Spec, pod: PodToCreate) -> Iterator[Violation]:
    index, position = list(spec.roles).index(pod.slot.role), pod.slot.position
    path = (*ROLES, index, "workerTemplate" if position else "entryTemplate")
    return rejections.violations(error, pod.template.at(position), path)
