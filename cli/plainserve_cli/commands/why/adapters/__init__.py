"""The kinds that `why` can explain. To add one, write its adapter and list it here."""

from plainserve_cli.commands.why.adapters.base import Adapter
from plainserve_cli.commands.why.adapters.kserve import InferenceServiceView, PredictorView
from plainserve_cli.commands.why.adapters.ours import BoosterView, ServingView
from plainserve_cli.commands.why.adapters.workloads import (
    DeploymentView,
    LeaderWorkerSetView,
    PodView,
    StatefulSetView,
)

MODELS: tuple[Adapter, ...] = (BoosterView, ServingView, InferenceServiceView, PredictorView)
WORKLOADS: tuple[Adapter, ...] = (DeploymentView, LeaderWorkerSetView, StatefulSetView, PodView)
"""These may run anything, so they are explained only when asked for by kind. Owners come first."""
ADAPTERS = {view.kind.name: view for view in (*MODELS, *WORKLOADS)}
