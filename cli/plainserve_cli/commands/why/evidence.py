"""Adds logs and Events to the failures that are shown, as the extractor would."""

import asyncio
from collections.abc import Callable, Hashable
from http import HTTPStatus

from plainserve.api.meta import utc_now
from plainserve.api.pod import Pod
from plainserve.kube.client import Client
from plainserve.kube.errors import ApiError
from plainserve.text.redaction import clean
from plainserve_cli.commands.why.adapters.base import View
from plainserve_cli.commands.why.selected_failure import (
    SelectedFailure,
    select_failure,
    with_stored_words,
)
from plainserve_cli.commands.why.starts import StartLoader
from plainserve_extractor.controller.public import EvidenceRequest, EvidenceResult, read_evidence
from plainserve_extractor.public import to_failure

_READERS = 8
_SOURCES = {"log": "pod logs", "events": "Events"}


class EvidenceLoader:
    """Reads the log and the Events of each failing pod that is shown, a few at a time."""

    def __init__(self, client: Client, *, read_logs: bool) -> None:
        self._client = client
        self._read_logs = read_logs
        self._starts = StartLoader(client, read_logs=read_logs)
        self._readers = asyncio.Semaphore(_READERS)
        # The log of a run that has ended does not change, so a watch reads it once.
        self._results: dict[Hashable, EvidenceResult] = {}
        self._earlier: dict[Hashable, EvidenceResult] = {}

    async def failures(
        self, views: list[View], among: Callable[[Pod], bool] | None = None
    ) -> tuple[list[SelectedFailure | None], list[str]]:
        """The failure of each model, and notes on what could not be read."""
        self._earlier, self._results = self._results, {}
        if among is None:
            await self._starts.attach(views)
        selected = await asyncio.gather(*(self._failure(view, among) for view in views))
        obstacles = {
            source: error
            for result in self._results.values()
            for source, error in result.obstacles.items()
        }
        return selected, [_note(source, error) for source, error in sorted(obstacles.items())]

    async def _failure(
        self, view: View, among: Callable[[Pod], bool] | None
    ) -> SelectedFailure | None:
        found = select_failure(view, utc_now(), among)
        if found is None or found.request is None or found.request.pod.uid in view.obstacles:
            return found
        failure = found.failure
        if self._read_logs and (better := (await self._read(found.request)).better):
            failure = to_failure(better, found.request.pod, utc_now())
        return found._replace(failure=with_stored_words(failure, view.stored_failure()))

    async def _read(self, request: EvidenceRequest) -> EvidenceResult:
        key = request.pod.uid, request.classification.reason, request.classification.since
        result = self._earlier.get(key)
        if result is None or request.classification.exit_code is None or _may_improve(result):
            async with self._readers:
                result = await read_evidence(self._client, request)
        self._results[key] = result
        return result


def _may_improve(result: EvidenceResult) -> bool:
    return not all(map(_is_forbidden, result.obstacles.values()))


def _is_forbidden(error: Exception) -> bool:
    return isinstance(error, ApiError) and error.code == HTTPStatus.FORBIDDEN


def _note(source: str, error: Exception) -> str:
    what = _SOURCES[source]
    if _is_forbidden(error):
        return f"You may not read {what}, so the root cause may be missing."
    return f"Cannot read {what}: {clean(str(error), 160) or 'timed out'}"
