"""The fields of an InferenceService's status that we read.

Times stay text, since its CRD lets any text through and one odd value must not hide the object.
"""

import msgspec

from plainserve.adapters.failure import ReportedFailure
from plainserve.api.meta import Record
from plainserve.api.status import Address, Copies, States, Traffic


class KnativeCondition(Record, frozen=True):
    """A condition as KServe writes it."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str = ""


class ReportedComponent(Record, frozen=True):
    """The revisions and endpoints of a predictor, a transformer or an explainer."""

    latest_created_revision: str = ""
    latest_ready_revision: str = ""
    url: str = ""
    rest_url: str = ""
    grpc_url: str = ""
    traffic: tuple[Traffic, ...] = ()


class ReportedModel(Record, frozen=True):
    """KServe's own `modelStatus`, whose words do not mean what ours do."""

    transition_status: str = ""
    states: States = States()
    copies: Copies | None = None
    last_failure_info: ReportedFailure | None = None


class InferenceServiceStatus(Record, frozen=True):
    """An InferenceService's status as it is stored."""

    observed_generation: int = 0
    conditions: tuple[KnativeCondition, ...] = ()
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    url: str = ""
    address: Address = Address()
    components: dict[str, ReportedComponent] = msgspec.field(default_factory=dict)
    model_status: ReportedModel = ReportedModel()
    deployment_mode: str = ""
    serving_runtime_name: str = ""
    cluster_serving_runtime_name: str = ""

    def condition(self, kind: str) -> KnativeCondition:
        return next((c for c in self.conditions if c.type == kind), KnativeCondition())

    def holds(self, kind: str) -> bool:
        return self.condition(kind).status == "True"

    @property
    def predictor(self) -> ReportedComponent:
        return self.components.get("predictor", ReportedComponent())
