"""InferenceServices and Predictors in each situation.

No controller of theirs ran: these statuses are written after reading the controllers' source.
"""

from plainserve.adapters.kserve import INFERENCE_SERVICE
from plainserve.adapters.modelmesh import PREDICTOR

REST, GRPC = "http://modelmesh-serving.demo:8008", "grpc://modelmesh-serving.demo:8033"
URL = "http://demo.example.com"
BAD_PATH = "OSError: Invalid repository ID or local directory specified: '/mnt/models'"

_FAILURE = {"reason": "ModelLoadFailed", "message": BAD_PATH}


def _conditions(**states):
    """Each is a status, with a reason after a colon."""
    return [
        {"type": kind, "status": text.partition(":")[0], "reason": text.partition(":")[2]}
        for kind, text in states.items()
    ]


def _model(transition, active, target, total, failed=0, failure=None):
    return {
        "transitionStatus": transition,
        "states": {"activeModelState": active, "targetModelState": target},
        "copies": {"totalCopies": total, "failedCopies": failed},
    } | ({"lastFailureInfo": failure} if failure else {})


# The same with and without Knative. KServe counts ready pods, and never removes a failure.
_KSERVE = {
    "loading": _model("InProgress", "", "Loading", 0),
    "serving": _model("UpToDate", "Loaded", "Loaded", 1, failure=_FAILURE),
    "failed": _model("BlockedByFailedLoad", "", "FailedToLoad", 0, failure=_FAILURE),
    "bad-update": _model("BlockedByFailedLoad", "Loaded", "FailedToLoad", 1, failure=_FAILURE),
    "idle": _model("InProgress", "Loaded", "Pending", 0),
}
_MESH = {
    "loading": _model("UpToDate", "Loading", "", 1),
    "serving": _model("UpToDate", "Loaded", "", 1),
    "failed": _model("UpToDate", "FailedToLoad", "", 1, 1, _FAILURE),
    "bad-update": _model("BlockedByFailedLoad", "Loaded", "FailedToLoad", 2, 1, _FAILURE),
    "idle": _model("UpToDate", "Standby", "", 0),
}


def serverless(situation):
    ready, route, created, latest_ready = {
        "loading": ("Unknown", "Unknown", "r-1", ""),
        "failed": ("False:RevisionFailed", "False:RevisionMissing", "r-1", ""),
        "bad-update": ("False:RevisionFailed", "True", "r-2", "r-1"),
    }.get(situation, ("True", "True", "r-1", "r-1"))
    traffic = [{"revisionName": latest_ready, "percent": 100, "latestRevision": True}]
    predictor = {"latestCreatedRevision": created, "latestReadyRevision": latest_ready}
    return INFERENCE_SERVICE, {
        "deploymentMode": "Knative",
        "url": URL,
        "conditions": _conditions(
            Ready=ready,
            PredictorReady=ready,
            PredictorConfigurationReady=ready,
            PredictorRouteReady=route,
        ),
        "components": {"predictor": predictor | {"traffic": traffic if latest_ready else []}},
        "modelStatus": _KSERVE[situation],
    }


def raw(situation):
    ready = {
        "loading": "False:MinimumReplicasUnavailable",
        "failed": "False:MinimumReplicasUnavailable",
        "bad-update": "Unknown:ReplicaSetUpdated",
    }.get(situation, "True")
    return INFERENCE_SERVICE, {
        "deploymentMode": "Standard",
        "url": URL,
        "conditions": _conditions(Ready=ready, PredictorReady=ready),
        "components": {"predictor": {}},
        "modelStatus": _KSERVE[situation],
    }


def on_modelmesh(situation):
    ready = str(situation != "failed")
    return INFERENCE_SERVICE, {
        "deploymentMode": "ModelMesh",
        "url": GRPC,
        "conditions": _conditions(Ready=ready, PredictorReady=ready),
        "components": {"predictor": {"url": GRPC, "grpcUrl": GRPC, "restUrl": REST}},
        "modelStatus": _MESH[situation],
    }


def predictor(situation):
    model = dict(_MESH[situation])
    flat = model.pop("states") | model.pop("copies") | model
    endpoints = {"httpEndpoint": REST, "grpcEndpoint": GRPC}
    return PREDICTOR, flat | endpoints | {"available": situation != "failed"}


def store(cluster, namespace, name, kind, status):
    spec = {"modelType": {"name": "onnx"}} if kind is PREDICTOR else {"predictor": {}}
    cluster.create(kind, namespace, kind.manifest({"name": name}, spec=spec))
    return cluster.patch(kind, namespace, name, {"status": status}, "status")
