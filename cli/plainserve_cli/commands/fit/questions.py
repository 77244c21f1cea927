"""Turns a ModelBooster into what `fit` is asked: one question for each of its workers."""

from collections.abc import Sequence
from dataclasses import dataclass

from plainserve.api import kinds
from plainserve.api.meta import Json, Object, ObjectMeta
from plainserve.api.quantity import parse_quantity
from plainserve.validation.violation import format_path
from plainserve_booster.public import Images, read_model, revision_of
from plainserve_cli.commands.fit.estimate.deployment import Deployment
from plainserve_cli.files.preview import Settings, preview
from plainserve_serving.public import DEFAULT_MAX_PODS

_SETTINGS = Settings(Images(), "default-scheduler", DEFAULT_MAX_PODS, "default")
_ENGINE_CONTAINERS = ("engine", "vllm")
_GPU_RESOURCES = ("nvidia.com/gpu", "nvidia.com/mig-", "amd.com/gpu", "huawei.com/ascend")


@dataclass(frozen=True)
class Question:
    """Whether one worker's engine has room for its model."""

    name: str
    role: str
    """prefill or decode. Empty for a model's only worker."""
    place: str
    """The file and the line, for errors."""
    model_uri: str
    model_files: Sequence[str]
    hub_variables: dict[str, str]
    worker_path: str
    requests: Json
    """The engine's resource requests."""
    pod_spec: Json
    deployment: Deployment


def questions_in(manifest: Json, place: str) -> list[Question]:
    """Raises InvalidSpecError. Images and limits come from the pods, so a podTemplate counts."""
    roles = preview(kinds.MODEL_BOOSTER.name, manifest, _SETTINGS).children[0]["spec"]["template"]
    pods = {role["name"]: role["entryTemplate"]["spec"] for role in roles["roles"]}
    name = manifest["metadata"].get("name") or f"{manifest['metadata']['generateName']}xxxxx"
    model = read_model(Object(ObjectMeta(name)), manifest["spec"], _SETTINGS.images)
    revision = revision_of(model.backend)
    hub_variables = model.variables | ({"HF_REVISION": revision} if revision else {})
    questions = []
    for worker in model.workers:
        pod = pods[worker.role]
        engine = next(each for each in pod["containers"] if each["name"] in _ENGINE_CONTAINERS)
        resources = engine.get("resources") or {}
        limits, requests = resources.get("limits") or {}, resources.get("requests") or {}
        asked = (key for key in limits if key.startswith(_GPU_RESOURCES) and _amount(limits, key))
        resource = next(asked, "")
        claims = 0 if resource else len(resources.get("claims") or ())
        patches = ((worker.spec.get("podTemplate") or {}).get("spec") or {}).get("containers") or ()
        deployment = Deployment(
            engine=model.engine.title,
            image=engine["image"],
            config=worker.spec.get("config") or {},
            variables={v["name"]: v["value"] for v in engine.get("env", ()) if v.get("value")},
            pods=worker.pods,
            may_span_pods=not model.disaggregated,
            gpus=claims or _amount(limits, resource),
            gpu_resource=resource,
            claims_gpus=bool(claims),
            long_names=model.engine.long_names,
            memory_limit=_amount(limits, "memory"),
            memory_request=_amount(requests, "memory"),
            own_command=any(map(_replaces_command, patches)),
        )
        question = Question(
            name=name,
            role=worker.role if model.disaggregated else "",
            place=place,
            model_uri=model.backend["modelURI"],
            model_files=model.backend.get("modelFiles") or (),
            hub_variables=hub_variables,
            worker_path=format_path(worker.path),
            requests=requests,
            pod_spec=pod,
            deployment=deployment,
        )
        questions.append(question)
    return questions


def _replaces_command(patch: Json) -> bool:
    return patch.get("name") in _ENGINE_CONTAINERS and bool(
        patch.get("command") or patch.get("args")
    )


def _amount(resources: Json, name: str) -> int:
    return int(parse_quantity(resources.get(name)) or 0)
