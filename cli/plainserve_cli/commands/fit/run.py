"""Runs `fit`: reads manifests, models and nodes, and has each worker estimated on each GPU."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from plainserve.api.meta import Json
from plainserve.validation.violation import InvalidSpecError
from plainserve_cli.commands.fit import suggestion
from plainserve_cli.commands.fit.errors import FitError, NotCoveredError
from plainserve_cli.commands.fit.estimate.assess import assess, needs_gpu
from plainserve_cli.commands.fit.estimate.changes import changes_for, memory_limit_for
from plainserve_cli.commands.fit.estimate.result import Estimate
from plainserve_cli.commands.fit.gpus import labels
from plainserve_cli.commands.fit.gpus.table import Gpu
from plainserve_cli.commands.fit.questions import Question, questions_in
from plainserve_cli.commands.fit.report import ModelReport, report_on
from plainserve_cli.commands.fit.sources import manifests
from plainserve_cli.commands.fit.sources.models import HUB, Models


class Run:
    """One call of the command. A model that cannot be read does not stop the others."""

    def __init__(self, gpu: Gpu | None, folder: Path | None, context: str) -> None:
        self._gpu, self._context = gpu, context
        self._models = Models(folder)
        self._nodes: list[labels.Labels] | FitError | None = None

    def answers(self, argument: str) -> Iterator[ModelReport | FitError]:
        if argument.startswith(HUB):
            try:
                yield from self._suggest(argument)
            except FitError as error:
                yield error
            return
        for question in manifests.read_questions(argument):
            if isinstance(question, FitError):
                yield question
                continue
            try:
                yield from self._answer(question)
            except FitError as error:
                yield FitError(f"{question.place}: {question.name}: {error}")

    def _answer(self, question: Question) -> Iterator[ModelReport]:
        deployment = question.deployment
        if not needs_gpu(deployment):
            yield self._report(question, None)
            return
        for gpu in self._gpus(question.pod_spec, deployment.gpu_resource):
            yield self._report(question, gpu)

    def _suggest(self, uri: str) -> Iterator[ModelReport]:
        gguf_files = self._models.gguf_only(uri)
        gpus: list[Gpu | None] = [None]
        # llama.cpp can do without a GPU.
        with contextlib.suppress(*([FitError] if gguf_files else [])):
            gpus = [*self._gpus({}, "")]
        for gpu in gpus:
            manifest = suggestion.first_manifest(uri, gguf_files, gpu)
            question = _only_question(manifest, uri)
            if gpu is None:
                change = memory_limit_for(self._models.read(question), question.deployment)
                fields = suggestion.worker_fields(change, question, None)
                manifest = suggestion.with_worker_fields(manifest, fields)
                question = replace(question, deployment=change.applied_to(question.deployment))
            report = self._report(question, gpu)
            if report.changes:
                manifest = suggestion.with_worker_fields(manifest, report.changes[0].fields)
            hopeless = report.verdict.fails and not report.changes
            yield msgspec.structs.replace(report, manifest=None if hopeless else manifest)

    def _report(self, question: Question, gpu: Gpu | None) -> ModelReport:
        try:
            checkpoint = self._models.read(question)
        except NotCoveredError as reason:
            return report_on(question, gpu, Estimate(gaps=[str(reason)]), [])
        estimate = assess(checkpoint, question.deployment, gpu)
        return report_on(question, gpu, estimate, changes_for(checkpoint, question.deployment, gpu))

    def _gpus(self, pod_spec: Json, resource: str) -> list[Gpu]:
        if self._gpu:
            return [labels.share_of(self._gpu, resource)]
        if self._nodes is None:
            from plainserve_cli.commands.fit.sources.nodes import (
                node_labels,  # its client is slow to load
            )

            try:
                self._nodes = node_labels(self._context)
            except FitError as error:
                self._nodes = error
        if isinstance(self._nodes, FitError):
            raise self._nodes
        if not (gpus := labels.gpus_for(pod_spec, resource, self._nodes)):
            raise FitError(
                "pass --gpu or --gpu-memory, since no node that it may run on has a known GPU label"
            )
        return gpus


def _only_question(manifest: Json, uri: str) -> Question:
    try:
        return questions_in(manifest, uri)[0]
    except InvalidSpecError as error:
        raise FitError(f"{uri}: {error.violations[0].problem}") from error
