"""Builds the manifests of the objects that a ModelBooster owns, and picks their scheduler."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from plainserve.api import kinds, labels
from plainserve.api.meta import Json, Object, ObjectWithSpec, controller_reference
from plainserve.api.revisions import digest
from plainserve.api.schema import serving as serving_schema
from plainserve.validation import scheduling
from plainserve.validation.structure import with_defaults
from plainserve_booster.conversion.model import Images, Model, fitted
from plainserve_booster.conversion.pods import pod_template

Templates = dict[str, Json]
"""By role, its entryTemplate and, where it has one, its workerTemplate."""
TEMPLATE_FIELDS = ("entryTemplate", "workerTemplate")

_RESTART_GRACE_SECONDS = 60
# Kthena's CRD and our earlier ones put this in. Serving ignores it in a ModelBooster's roles.
_DEFAULTED_IN_ROLE = {"maxUnavailable": 1}


@dataclass(frozen=True)
class ChildManifests:
    """Their specs spell out the server's defaults, so that a stored child compares as equal."""

    serving: Json
    service: Json | None
    server: Json
    route: Json
    url: str


def templates_of(owner: Object, model: Model, images: Images) -> Templates:
    return {
        worker.role: {
            field: with_defaults(
                pod_template(model, worker, images, _labels(owner, model), entry=entry),
                serving_schema.pod_template(""),
            )
            for field, entry in zip(TEMPLATE_FIELDS, (True, False), strict=True)
            if entry or worker.pods > 1
        }
        for worker in model.workers
    }


def children_of(
    owner: Object,
    model: Model,
    images: Images,
    picked_scheduler: str,
    templates: Templates | None = None,
) -> ChildManifests:
    """`picked_scheduler` is used where the backend names none. `templates` replace new ones."""
    scheme, port, _ = model.engine.endpoint(model.workers[-1].config)
    url = "" if model.disaggregated else f"{scheme}://{owner.name}.{owner.namespace}.svc:{port}"
    templates = templates or templates_of(owner, model, images)
    spec = _serving(model, templates, picked_scheduler)
    entry_pods = {
        labels.MODEL_UID: uid_in(templates.values()),
        # Any template can carry the UID, but none can set this.
        labels.SERVING_NAME: model.child_name,
        labels.ENTRY: "true",
    }
    serving = _child(kinds.MODEL_SERVING, owner, model, model.child_name, spec)
    queue = scheduling.queue_of(owner)
    notes = {
        labels.URL: url,
        labels.QUEUE_NAME: queue,
        # What a later reconcile must know of this write, even after a restart.
        labels.BOOSTER_QUEUE: queue,
        labels.BOOSTER_REPLICAS: json.dumps(counts_of(spec), sort_keys=True),
        labels.PICKED_SCHEDULER: picked_scheduler,
    }
    serving["metadata"]["annotations"] = {key: value for key, value in notes.items() if value}
    route = _child(kinds.MODEL_ROUTE, owner, model, owner.name, _route(model))
    route["metadata"]["labels"][labels.BACKEND_NAME] = ""
    return ChildManifests(
        serving=serving,
        service=_child(kinds.SERVICE, owner, model, owner.name, _service(entry_pods, model))
        if url
        else None,
        server=_child(
            kinds.MODEL_SERVER, owner, model, model.child_name, _server(entry_pods, model)
        ),
        route=route,
        url=url,
    )


def counts_of(serving_spec: Json) -> dict[str, Any]:
    """The number of groups, and of each role's replicas."""
    roles = serving_spec.get("template", {}).get("roles", ())
    return {
        "groups": serving_spec.get("replicas"),
        **{role["name"]: role.get("replicas") for role in roles},
    }


def uid_in(roles: Iterable[Json]) -> str:
    """The UID with which the roles' pods are labelled, and by which the Service selects them."""
    template = next(iter(roles), {}).get("entryTemplate", {})
    return str(template.get("metadata", {}).get("labels", {}).get(labels.MODEL_UID, ""))


def pick_scheduler(
    owner: Object,
    model: Model,
    templates: Templates,
    running: Iterable[ObjectWithSpec] = (),
    *,
    has_volcano: bool,
) -> str:
    """Empty if the backend names one. `running` has the model's ModelServings."""
    if model.backend.get("schedulerName"):
        return ""
    needs = scheduling.needs_of(owner, {"roles": _roles(model, templates)})
    newest = max(running, key=lambda serving: serving.metadata.creation_timestamp, default=None)
    if newest is None:
        return scheduling.pick_scheduler(needs, has_volcano=has_volcano)
    spec, notes = newest.decode_spec(), newest.metadata.annotations
    needs = needs._replace(placement=needs.placement or bool(_own_queue(newest)))
    # The annotation wins, since a hand edit of the field is to be repaired.
    former = notes.get(labels.PICKED_SCHEDULER) or spec.get("schedulerName", "")
    has_volcano |= notes.get(labels.PICKED_SCHEDULER) == scheduling.VOLCANO
    former_needs = scheduling.needs_of(newest, spec.get("template", {}))
    return scheduling.pick_scheduler(needs, former, former_needs, has_volcano=has_volcano)


def scheduling_inputs(owner: Object, running: Iterable[Object]) -> object:
    """What the scheduler and the queue depend on, and can change without a new generation."""
    return scheduling.queue_of(owner), any(map(_own_queue, running))


def _own_queue(serving: Object) -> str:
    """The queue that the user has put on the ModelServing itself."""
    is_ours = labels.BOOSTER_QUEUE in serving.metadata.annotations
    return "" if is_ours else scheduling.queue_of(serving)


def _labels(owner: Object, model: Model) -> dict[str, str]:
    return {
        labels.MODEL_NAME: owner.name,
        labels.BACKEND_NAME: fitted(model.backend["name"]),
        labels.MODEL_UID: owner.uid,
        labels.MANAGED_BY: kinds.WORKLOAD_GROUP,
    }


def _child(kind: kinds.Kind[Object], owner: Object, model: Model, name: str, spec: Json) -> Json:
    booster = kinds.MODEL_BOOSTER
    metadata = {
        "name": name,
        "namespace": owner.namespace,
        # Pod templates do not get this hash, or a new replica count would replace every pod.
        "labels": _labels(owner, model) | {labels.CHILD_REVISION: digest(spec)},
        "ownerReferences": [controller_reference(booster.api_version, booster.name, owner)],
    }
    return kind.manifest(metadata, spec=spec)


def _roles(model: Model, templates: Templates) -> list[Json]:
    return [
        {"name": w.role, "replicas": w.replicas, "workerReplicas": w.pods - 1, **templates[w.role]}
        | _DEFAULTED_IN_ROLE
        for w in model.workers
    ]


def _serving(model: Model, templates: Templates, picked_scheduler: str) -> Json:
    roles = _roles(model, templates)
    spans_pods = any(worker.pods > 1 for worker in model.workers)
    spec = {
        "replicas": model.backend["replicas"],
        "schedulerName": model.backend.get("schedulerName") or picked_scheduler,
        # A lone pod has no peers to bring back in step, and the kubelet restarts it faster.
        "recoveryPolicy": "RoleRecreate" if spans_pods else "None",
        "rolloutStrategy": model.backend.get("rolloutStrategy"),
        "disruptionBudget": model.backend.get("disruptionBudget"),
        "restartedAt": model.backend.get("restartedAt"),
        # No gangPolicy: it would tie engines together that do not need each other.
        "template": {"restartGracePeriodSeconds": _RESTART_GRACE_SECONDS, "roles": roles},
    }
    filled: Json = with_defaults(spec, serving_schema.SPEC)
    return filled


def _service(entry_pods: Json, model: Model) -> Json:
    scheme, port, _ = model.engine.endpoint(model.workers[0].config)
    return {
        "type": "ClusterIP",
        "selector": entry_pods,
        "ports": [{"name": scheme, "port": port, "targetPort": port, "protocol": "TCP"}],
        "sessionAffinity": "None",
        "internalTrafficPolicy": "Cluster",
    }


def _server(entry_pods: Json, model: Model) -> Json:
    answering = model.workers[-1]
    scheme, port, _ = model.engine.endpoint(answering.config)
    spec: Json = {
        "model": model.served_name,
        "inferenceEngine": model.engine.router_name,
        "workloadSelector": {"matchLabels": entry_pods},
        "workloadPort": {"port": port, "protocol": scheme},
        "trafficPolicy": {"retry": {"attempts": 5, "retryInterval": "0s"}},
    }
    if model.disaggregated:
        spec["workloadSelector"]["pdGroup"] = {
            "groupKey": labels.GROUP_NAME,
            "prefillLabels": {labels.ROLE: "prefill"},
            "decodeLabels": {labels.ROLE: "decode"},
        }
        if connector := model.engine.kv_connector(answering):
            spec["kvConnector"] = {"type": connector}
    return spec


def _route(model: Model) -> Json:
    rule = {
        "name": "default",
        "targetModels": [{"modelServerName": model.child_name, "weight": 100}],
    }
    match = {"modelMatch": model.spec["modelMatch"]} if "modelMatch" in model.spec else {}
    return {"modelName": model.public_name, "rules": [rule | match]}
