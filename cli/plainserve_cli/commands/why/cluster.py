"""Runs `why` on a cluster, once or again on each change, and says why a list is empty."""

import asyncio
import dataclasses
from collections.abc import Hashable
from datetime import datetime
from typing import NoReturn

from rich.live import Live

from plainserve.adapters.membership import is_trial
from plainserve.adapters.modelserving import stale_status_note
from plainserve.adapters.workload import Workload
from plainserve.api.meta import utc_now
from plainserve.api.pod import Pod
from plainserve.kube.client import Client
from plainserve.kube.errors import KubeError
from plainserve.text import one_line
from plainserve_cli import terminal
from plainserve_cli.commands.why import asking
from plainserve_cli.exits import CommandError, Exit
from plainserve_cli.reports import ModelReport, Report, display
from plainserve_cli.reports.evidence import FailureReader, StartupReader
from plainserve_cli.reports.failures import select_failure
from plainserve_cli.reports.leases import LeaseCheck
from plainserve_cli.reports.loader import WorkloadLoader, connect, reading
from plainserve_cli.reports.query import MODELS, ON_REQUEST, Query
from plainserve_cli.reports.summary import command_line, report_on, state_of
from plainserve_cli.reports.way_reader import WayReader
from plainserve_cli.reports.way_summary import with_answer, with_way
from plainserve_cli.way import Outcome, Way

# Failures also change with time and with Events, so a watch looks again instead of subscribing.
_SECONDS_BETWEEN_LOOKS = 2
# A slow cluster is left alone for this many times as long as the last look took.
_REST_FACTOR = 4
_MOST_NAMED = 5


async def explain(query: Query, *, as_json: bool, watch: bool, ask: bool) -> Exit:
    key = asking.api_key() if ask else None
    async with connect("why", query) as client:
        reporter = _Reporter(client, query, key, as_json=as_json)
        return await (reporter.watch() if watch else reporter.once())


class _Reporter:
    def __init__(self, client: Client, query: Query, key: str | None, *, as_json: bool) -> None:
        """With a `key`, even an empty one, each model is asked."""
        self._key = key
        self._client = client
        self._query = query
        self._as_json = as_json
        self._startups = StartupReader(client, read_logs=query.read_logs)
        self._failures = FailureReader(client, read_logs=query.read_logs)
        # A list reads no log of a pod that is ready.
        self._ways = WayReader(client, read_logs=query.read_logs and bool(query.name))
        self._leases = LeaseCheck(client)
        self._out, self._errors = terminal.console(), terminal.console(stderr=True)

    async def once(self) -> Exit:
        report = await self._look()
        self._print(report, indent=2)
        outcomes = {model.answer.outcome for model in report.models if model.answer}
        is_unasked = Outcome.UNKNOWN in outcomes and report.exit_code is Exit.OK
        return Exit.CANNOT_READ if is_unasked else report.exit_code

    async def watch(self) -> NoReturn:
        if self._as_json or not self._out.is_terminal:
            await self._watch(None)
        with Live(console=self._out, auto_refresh=False, transient=True) as bars:
            await self._watch(bars)

    async def _watch(self, bars: Live | None) -> NoReturn:
        clock = asyncio.get_running_loop().time
        shown: Hashable = None
        while True:
            began = clock()
            try:
                report = await self._look()
            except CommandError as error:
                # A model may yet be created, and a cluster that has answered may answer again.
                if shown is None and error.code is not Exit.NOT_FOUND:
                    raise
                if shown != (shown := one_line(str(error))):
                    self._errors.print(f"plainserve why: {shown}", soft_wrap=True)
            else:
                if shown != (shown := display.change_key(report, has_bars=bars is not None)):
                    if not self._as_json:
                        self._out.print(f"\n{datetime.now().astimezone():%X}", style="dim")
                    self._print(report, indent=-1)
                if bars:
                    bars.update(display.progress_bars(self._out, report.models), refresh=True)
            await asyncio.sleep(max(_SECONDS_BETWEEN_LOOKS, (clock() - began) * _REST_FACTOR))

    async def _look(self) -> Report:
        loader = WorkloadLoader(self._client, self._query)
        with reading(self._client):
            workloads = await loader.load()
            notes = [] if workloads else await _explain_empty(self._client, loader, self._query)
        await self._leases.mark(workloads)
        startups = await self._startups.read(workloads)
        failures, unread = await self._failures.read(workloads, startups)
        models = [
            report_on(workload, selected, startup.progress, self._query.context)
            for workload, selected, startup in zip(workloads, failures, startups, strict=True)
        ]
        ways = await self._ways.read(workloads)
        models = [await self._followed(*each) for each in zip(models, workloads, ways, strict=True)]
        if self._query.only_failing:
            models = [model for model in models if model.state.exit_code is Exit.FAILING]
            if workloads and not models:
                notes.append(f"No model is failing in {loader.place}.")
        down = {name for workload in workloads for name in workload.controllers_down}
        if down and not self._query.name:
            notes.append(stale_status_note(down))
        if loader.forbidden:
            notes.append(f"You may not read {loader.forbidden}, so this may be incomplete.")
        return Report(models, [one_line(note) for note in (*notes, *unread)])

    async def _followed(
        self, model: ModelReport, workload: Workload, way: Way | None
    ) -> ModelReport:
        model = with_way(model, workload, way, self._query.context)
        if self._key is None:
            return model
        logged = await self._ways.logged(workload)
        answer = await asking.ask(self._client, workload, logged, self._key)
        return with_answer(model, workload, answer, self._query.context)

    def _print(self, report: Report, *, indent: int) -> None:
        if self._as_json:
            display.print_json(report, indent=indent)
            return
        if self._query.name:
            for number, model in enumerate(report.models):
                self._out.line(min(number, 1))
                display.print_tree(self._out, model)
        elif report.models:
            display.print_table(
                self._out, report.models, utc_now(), namespaces=self._query.everywhere
            )
        display.print_notes(report.notes)


async def _explain_empty(client: Client, loader: WorkloadLoader, query: Query) -> list[str]:
    """The notes for an empty list. If a name was given, it raises and says what may be meant."""
    doubt = await loader.check_access()
    workloads = await _other_workloads(client, query) if query.adapters == MODELS else []
    if query.name:
        what = "model" if query.adapters == MODELS else query.adapters[0].kind.name
        ending = f"; try: {_how_to_ask(workloads[0], query)}" if workloads else doubt
        raise CommandError(
            f"there is no {what} {query.name} in {loader.place}{ending}", Exit.NOT_FOUND
        )
    empty = f"There are no models in {loader.place}{'' if workloads else doubt}."
    failing = [workload for workload in _outermost(workloads) if _fails(workload)]
    return [empty, *_notes_on(failing, query)]


async def _other_workloads(client: Client, query: Query) -> list[Workload]:
    loader = WorkloadLoader(client, dataclasses.replace(query, adapters=ON_REQUEST))
    try:
        workloads = await loader.load()
    except KubeError:
        return []  # they were not asked for, so the answer stands without them
    return sorted(workloads, key=lambda workload: ON_REQUEST.index(type(workload)))


def _outermost(workloads: list[Workload]) -> list[Workload]:
    """Without what is part of an earlier one, and without pods that have ended and only linger."""
    outermost: list[Workload] = []
    covered: set[str] = set()
    for workload in workloads:
        owner, pods = workload.obj.controller, workload.pods or ()
        is_part = workload.obj.uid in covered or (owner is not None and owner.uid in covered)
        if not is_part and not (isinstance(workload.obj, Pod) and _lingers(workload.obj)):
            outermost.append(workload)
        covered.update((workload.obj.uid, *(pod.uid for pod in pods)))
    return outermost


def _lingers(pod: Pod) -> bool:
    """The pod did its work, or its controller has replaced it, or it only tries an edit."""
    gone = pod.ended or pod.terminating
    return pod.status.phase == "Succeeded" or (gone and pod.controller is not None) or is_trial(pod)


def _fails(workload: Workload) -> bool:
    return state_of(workload, select_failure(workload, utc_now(), {})).exit_code is Exit.FAILING


def _notes_on(failing: list[Workload], query: Query) -> list[str]:
    if not failing:
        return []
    count = "1 workload is" if len(failing) == 1 else f"{len(failing)} workloads are"
    more = [f"There are {len(failing) - _MOST_NAMED} more."] if len(failing) > _MOST_NAMED else []
    return [
        f"But {count} failing. To see why, run:",
        *(_how_to_ask(workload, query) for workload in failing[:_MOST_NAMED]),
        *more,
    ]


def _how_to_ask(workload: Workload, query: Query) -> str:
    words = ["plainserve", "why", f"{workload.kind.name.lower()}/{workload.obj.name}"]
    return command_line(words, workload, query.context)
