"""What `why` needs to know of each kind. Nothing outside the adapters tells kinds apart."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeAlias, TypeVar

from plainserve.api.kinds import Kind
from plainserve.api.meta import Object, ObjectWithSpec
from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve.api.status import Condition, ModelStatus, Progress, Status, Transition
from plainserve.failure import Failure
from plainserve_cli.commands.why.refusals import WorkloadEvent
from plainserve_extractor.public import membership

if TYPE_CHECKING:  # `why --log` must not import the Kubernetes client
    from plainserve_extractor.controller.public import EvidenceRequest

T = TypeVar("T", bound=Object)

_MESH_PROXIES = ("istio-proxy", "linkerd-proxy")


def is_probed(pod: Pod) -> bool:
    """Its readiness says more than that its containers run. A mesh's proxy probes only itself."""
    own = (c for c in pod.spec.containers if c.name not in _MESH_PROXIES)
    return bool(pod.spec.readiness_gates) or any(c.readiness_probe or c.startup_probe for c in own)


class ModelView(Generic[T]):
    """One object and its pods, as the adapter of its kind presents them.

    An adapter is a subclass. It sets the class variables, and passes the object's status in the
    common form. The defaults suit a kind whose pods stand alone and that stores no failure.
    """

    kind: ClassVar[Kind[Object]]
    short_names: ClassVar[tuple[str, ...]]
    """The list of models shows the first."""
    ready_condition: ClassVar[str]
    child_kind: ClassVar[str] = ""
    """The kind of the object that it creates to run its pods, if that is a model too."""

    def __init__(self, obj: T, status: Status | None = None) -> None:
        self.obj = obj
        self.status = status or Status()
        self.child: View | None = None
        self.pods: Sequence[Pod] | None = None
        """None where they cannot be read, or are shared with other models."""
        self.shares_pods = False
        self.events: list[WorkloadEvent] = []
        """The Events of its namespace that it wants."""
        self.services: Sequence[ObjectWithSpec] | None = None
        """Its Service, or nothing if that is missing. None where it was not read."""
        self.controllers_down: set[str] = set()
        self.observed_progress: Progress | None = None
        """What its pods' logs and Events show, where the status has no progress."""
        self.obstacles: dict[str, EvidenceRequest] = {}
        """By a pod's UID, what those show to keep it from ever starting."""

    @property
    def condition(self) -> Condition | None:
        return self.status.condition(self.ready_condition)

    @property
    def transition(self) -> str:
        return self.model_status.transition_status if self.model_status else ""

    @property
    def model_status(self) -> ModelStatus | None:
        """The one by which its state is judged."""
        return self.status.model_status

    def pod_labels(self) -> Mapping[str, str] | None:
        """The labels that its own pods have. None if there are no such pods to look for."""
        return None

    def own_pods(self, labelled: Sequence[Pod]) -> list[Pod]:
        """An earlier object of the same name may have left pods behind."""
        return [pod for pod in labelled if membership(pod).workload_uid in ("", self.obj.uid)]

    def wanted_events(self) -> Sequence[str]:
        """Field selectors for the Events that may tell what its pods and its status do not."""
        return ()

    def service_name(self) -> str:
        """The Service through which it is called, if that is known."""
        return ""

    def controllers(self) -> Mapping[str, datetime]:
        """The Leases of those of our services that run it, and when each last worked on it."""
        return {}

    def is_cut_off(self) -> bool:
        """Whatever its status says, no request can be answered."""
        # Nothing serves without a ready pod.
        return self.pods is not None and not any(p.ready and not p.terminating for p in self.pods)

    def outage(self, now: datetime) -> Failure | None:
        """A failure of what is around its pods."""
        return None

    def missing_pods(self) -> int:
        """How many fewer pods it has than its spec asks for, where that can be counted."""
        return 0

    def remarks(self) -> Sequence[str]:
        """Sentences that matter in any state."""
        return ()

    def stored_progress(self) -> Progress | None:
        """That of the status, unless its pod is no longer starting."""
        progress = self.status.progress
        if progress is None or self.pods is None:
            return progress
        is_starting = any(pod.name == progress.location and not pod.ready for pod in self.pods)
        return progress if is_starting and not self.controllers_down else None

    def stored_failure(self) -> Failure | None:
        """The failure that the status shows, if this kind stores one."""
        return None

    def is_rejected(self, stored: Failure) -> bool:
        """Whether the stored failure says that the spec, or a new pod, was rejected."""
        return self.transition == Transition.INVALID_SPEC

    def reports_failure(self, stored: Failure | None) -> bool:
        """Whether the status alone makes it fail, when no pod does."""
        # Another operator may report a failure with no details, or details of a mere wait.
        return self.transition in (Transition.BLOCKED_BY_FAILED_LOAD, Transition.INVALID_SPEC)

    def current_pods(self) -> list[Pod]:
        """The pods that count, without those that others have replaced."""
        return list(self.pods or ())

    def slots(self) -> Mapping[Slot, Pod]:
        """The pods whose failures count, placed so that they can be ranked."""
        pods = self.current_pods()
        # A Deployment leaves ended pods behind, long after it has replaced them.
        pods = [pod for pod in pods if not pod.ended] or pods
        # The newest pod is the one that an update waits for.
        pods.sort(key=lambda pod: (pod.metadata.creation_timestamp, pod.name), reverse=True)
        return {Slot(at, membership(pod).role, 0, 0): pod for at, pod in enumerate(pods)}

    def slot_of(self, pod_name: str) -> Slot | None:
        """The place of a pod that may be gone, where names tell it."""
        return None

    def roles(self) -> Sequence[str]:
        """The failure of an earlier role is shown first."""
        return ()

    def has_status(self) -> bool:
        """Its controller has written to it."""
        return bool(self.status.conditions)

    def lags(self) -> bool:
        """The status is that of an earlier spec."""
        return 0 < self.status.observed_generation < self.obj.metadata.generation

    def is_ready(self) -> bool:
        """By its status, all is as the spec asks."""
        return self.condition is not None and self.condition.holds

    def is_available(self) -> bool:
        """By its status, it can take a request."""
        return bool(self.model_status.available) if self.model_status else self.is_ready()

    def is_updating(self) -> bool:
        """Pods of an earlier spec are being replaced."""
        return False

    def is_scaled_to_zero(self) -> bool:
        """It is asked only where the status has no `modelStatus`."""
        return False

    def awaits_pods(self) -> bool:
        """Whether a pod that is starting keeps it from being `Serving`."""
        return any(not (pod.ready or pod.ended or pod.terminating) for pod in self.pods or ())


View: TypeAlias = ModelView[Any]
Adapter: TypeAlias = type[View]
