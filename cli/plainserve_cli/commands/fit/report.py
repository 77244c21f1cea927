"""What `fit` has to say. These records are also its JSON output."""

import math
from collections.abc import Iterator

import msgspec

from plainserve.api.meta import Json
from plainserve_cli.commands.fit import suggestion
from plainserve_cli.commands.fit.estimate.changes import Change
from plainserve_cli.commands.fit.estimate.deployment import Deployment
from plainserve_cli.commands.fit.estimate.result import Estimate, Verdict
from plainserve_cli.commands.fit.estimate.split import copies_of
from plainserve_cli.commands.fit.gpus.table import Gpu
from plainserve_cli.commands.fit.questions import Question
from plainserve_cli.terminal import safe


class MemoryReport(msgspec.Struct, frozen=True, rename="camel"):
    """The fullest GPU, or the pod's memory where there is none."""

    total_bytes: int
    """0 for a pod with neither a limit nor a request."""
    weights_bytes: int
    overhead_bytes: int
    kv_cache_bytes: int


class ChangeReport(msgspec.Struct, frozen=True):
    """One way to make the model fit."""

    title: str
    path: str
    fields: Json


class ModelReport(msgspec.Struct, frozen=True, rename="camel"):
    """One worker of a model, on one kind of GPU."""

    name: str
    role: str
    model: str
    engine: str
    gpu: str
    gpus: int
    verdict: Verdict
    reasons: list[str]
    context_tokens: int | None
    kv_cache_tokens: int | None
    full_requests: float | None
    memory: MemoryReport | None
    changes: list[ChangeReport]
    notes: list[str]
    manifest: Json | None = None


def report_on(
    question: Question, gpu: Gpu | None, estimate: Estimate, changes: list[Change]
) -> ModelReport:
    memory = estimate.memory
    sizes = (memory.total, memory.weights, memory.overhead, memory.cache) if memory else ()
    return ModelReport(
        name=question.name,
        role=question.role,
        model=safe(question.model_uri),
        engine=question.deployment.engine,
        gpu=safe(gpu.name) if gpu else "",
        gpus=estimate.gpus,
        verdict=estimate.verdict,
        reasons=list(map(safe, estimate.reasons)),
        context_tokens=estimate.context or None,
        kv_cache_tokens=memory.tokens if memory else None,
        full_requests=math.floor(memory.requests * 100) / 100 if memory else None,
        memory=MemoryReport(*map(round, sizes)) if memory else None,
        changes=[
            ChangeReport(
                change.title, question.worker_path, suggestion.worker_fields(change, question, gpu)
            )
            for change in changes
        ],
        notes=list(map(safe, _notes(question.deployment, estimate))),
    )


def _notes(deployment: Deployment, estimate: Estimate) -> Iterator[str]:
    yield from estimate.notes
    if estimate.refusals and estimate.memory:  # the changes leave these open too
        yield from estimate.gaps
    if deployment.claims_gpus:
        yield f"Its resource claims are taken to give {max(estimate.gpus, 1)} of this GPU."
    elif estimate.memory and estimate.gpus:
        used, held = estimate.gpus * copies_of(deployment), deployment.gpus * deployment.pods
        if used < held:
            yield f"The worker has {held} GPUs, and its flags put the model on only {used}."
