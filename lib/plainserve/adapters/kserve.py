"""Converts a KServe InferenceService to the common status, in any deployment mode."""

from itertools import islice

import msgspec

from plainserve.adapters import kserve_states, modelmesh, values
from plainserve.adapters.kserve_status import (
    InferenceServiceStatus,
    KnativeCondition,
    ReportedComponent,
)
from plainserve.adapters.model import Adapted, ForeignModel
from plainserve.api.status import (
    Address,
    Component,
    Condition,
    Copies,
    ModelStatus,
    Status,
    Traffic,
)

_MODE_ANNOTATION = "serving.kserve.io/deploymentMode"
# KServe has at most fourteen conditions and three components.
_MOST_ENTRIES = 16


class InferenceService(ForeignModel, frozen=True):
    """KServe's model, which runs on Knative, as a Deployment or on ModelMesh."""

    status: InferenceServiceStatus = msgspec.field(default_factory=InferenceServiceStatus)

    def adapt(self) -> Adapted:
        reported, predictor = self.status, self.status.predictor
        # In ModelMesh mode, `url` is the gRPC endpoint.
        url = values.url(predictor.rest_url if self.shares_pods else reported.url)
        address = values.url(reported.address.url) or (url if self.shares_pods else "")
        status = Status(
            observed_generation=reported.observed_generation,
            conditions=tuple(map(_condition, reported.conditions[:_MOST_ENTRIES])),
            url=url,
            address=Address(address) if address else None,
            grpc_url=values.url(predictor.grpc_url),
            components={
                values.name(name): _component(part, reported.condition(f"{name.title()}Ready"))
                for name, part in islice(reported.components.items(), _MOST_ENTRIES)
            },
            model_status=(
                _mesh_status(reported) if self.shares_pods else kserve_states.model_status(reported)
            ),
        )
        return Adapted(status, reported.holds("Ready"), self._annotations())

    @property
    def mode(self) -> str:
        return self.status.deployment_mode or self.metadata.annotations.get(_MODE_ANNOTATION, "")

    @property
    def shares_pods(self) -> bool:
        return self.mode == modelmesh.MODE

    @property
    def raw_failure(self) -> str:
        failure = self.status.model_status.last_failure_info
        return failure.message if failure else ""

    def _annotations(self) -> dict[str, str]:
        status = self.status
        own = {
            "deploymentMode": self.mode,
            "servingRuntimeName": status.serving_runtime_name,
            "clusterServingRuntimeName": status.cluster_serving_runtime_name,
        }
        return {
            values.name(key): values.annotation(key, text)
            for key, text in islice(status.annotations.items(), _MOST_ENTRIES)
        } | {key: values.name(text) for key, text in own.items() if text}


def _mesh_status(status: InferenceServiceStatus) -> ModelStatus:
    """ModelMesh writes a Predictor's fields here, with their meanings."""
    reported = status.model_status
    copies = reported.copies or Copies()
    return modelmesh.model_status(
        modelmesh.PredictorStatus(
            transition_status=reported.transition_status,
            active_model_state=reported.states.active_model_state,
            target_model_state=reported.states.target_model_state,
            last_failure_info=reported.last_failure_info,
            total_copies=copies.total_copies,
            failed_copies=copies.failed_copies,
        )
    )


def _condition(reported: KnativeCondition) -> Condition:
    return Condition(
        values.name(reported.type),
        values.name(reported.status),
        values.name(reported.reason),
        values.message(reported.message),
        values.time(reported.last_transition_time),
    )


def _component(reported: ReportedComponent, ready: KnativeCondition) -> Component:
    return Component(
        latest_created_revision=values.name(reported.latest_created_revision),
        latest_ready_revision=values.name(reported.latest_ready_revision),
        reason=values.name(ready.reason) if ready.status == "False" else "",
        url=values.url(reported.rest_url or reported.url),
        traffic=tuple(map(_traffic, reported.traffic[:_MOST_ENTRIES])),
    )


def _traffic(reported: Traffic) -> Traffic:
    return Traffic(
        values.name(reported.revision_name),
        min(values.count(reported.percent), 100),
        reported.latest_revision,
        values.name(reported.tag),
        values.url(reported.url),
    )
