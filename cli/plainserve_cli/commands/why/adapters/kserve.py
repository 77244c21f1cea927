"""The adapters of KServe's InferenceService and ModelMesh's Predictor."""

from collections.abc import Mapping

from plainserve.adapters.kinds import INFERENCE_SERVICE, PREDICTOR
from plainserve.adapters.model import ForeignModel
from plainserve.api.pod import Pod
from plainserve.api.status import Component
from plainserve.failure import Failure
from plainserve_cli.commands.why.adapters.base import ModelView
from plainserve_extractor.public import WORKLOADS, diagnose

_KNATIVE_REVISION = "serving.knative.dev/revision"


class _KServeView(ModelView[ForeignModel]):
    ready_condition = "Ready"

    def __init__(self, obj: ForeignModel) -> None:
        super().__init__(obj, obj.adapt().status)
        self.shares_pods = obj.shares_pods

    def pod_labels(self) -> Mapping[str, str] | None:
        return None if self.shares_pods else {WORKLOADS["kserve"].name: self.obj.name}

    def stored_failure(self) -> Failure | None:
        if (info := self.status.failure) is None:
            return None
        diagnosis = diagnose(self.obj.raw_failure)
        evidence = diagnosis.evidence if diagnosis.cause else info.message
        return Failure(
            info.reason,
            evidence,
            pod="",
            evidence=evidence,
            exit_code=info.exit_code,
            cause=diagnosis.cause,
            hint=diagnosis.hint or info.hint,
        )

    def current_pods(self) -> list[Pod]:
        # Knative keeps the pods of a revision that has been given up for a while.
        in_use = {""}
        for part in self.status.components.values():
            in_use |= {part.latest_created_revision, part.latest_ready_revision}
            in_use |= {target.revision_name for target in part.traffic}
        return [
            pod
            for pod in self.pods or ()
            if in_use == {""} or pod.metadata.labels.get(_KNATIVE_REVISION, "") in in_use
        ]

    def is_available(self) -> bool:
        # Below its minimum of replicas it is not Ready, and before 0.16 nothing counts ready pods.
        serving = {pod.metadata.labels.get("component") for pod in self.current_pods() if pod.ready}
        is_raw = not self.status.components.get("predictor", Component()).latest_created_revision
        needed = {"predictor", *self.status.components.keys() - {"explainer"}}
        return super().is_available() or (is_raw and needed <= serving)

    def lags(self) -> bool:
        # KServe stores the generation of a Deployment as the observed one, not its own.
        return False

    def awaits_pods(self) -> bool:
        # An autoscaler keeps some of the pods starting.
        return False


class InferenceServiceView(_KServeView):
    """An InferenceService, in any of its deployment modes."""

    kind = INFERENCE_SERVICE
    short_names = ("isvc",)


class PredictorView(_KServeView):
    """A Predictor, whose pods are always shared with other models."""

    kind = PREDICTOR
    short_names = ("predictor",)
