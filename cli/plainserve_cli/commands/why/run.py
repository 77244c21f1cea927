"""Runs `why`: connects, loads and prints, once or again on each change."""

import asyncio
from collections.abc import Hashable
from datetime import datetime
from http import HTTPStatus
from importlib import metadata
from typing import NoReturn

import msgspec
from rich.live import Live

from plainserve.api.meta import utc_now
from plainserve.kube.client import Client
from plainserve.kube.connection import Connection
from plainserve.kube.errors import ApiError, KubeError
from plainserve.text import one_line
from plainserve_cli import terminal
from plainserve_cli.commands.why import display
from plainserve_cli.commands.why.controllers import ControllerCheck
from plainserve_cli.commands.why.evidence import EvidenceLoader
from plainserve_cli.commands.why.loader import ModelLoader
from plainserve_cli.commands.why.model_report import report_on
from plainserve_cli.commands.why.nothing_found import explain_absence
from plainserve_cli.commands.why.options import Options
from plainserve_cli.commands.why.outages import stale_status
from plainserve_cli.commands.why.report import ModelReport, Report
from plainserve_cli.exits import Exit, WhyError

# Failures also change with time and with Events, so a watch looks again instead of subscribing.
_SECONDS_BETWEEN_LOOKS = 2
# A slow cluster is left alone for this many times as long as the last look took.
_REST_FACTOR = 4


async def run(options: Options, *, as_json: bool, watch: bool) -> Exit:
    agent = f"plainserve-why/{metadata.version('plainserve')}"
    try:
        connection = await Connection.open(agent, options.context or None, like_kubectl=True)
    except KubeError as error:
        raise WhyError(str(error), Exit.CANNOT_READ) from error
    try:
        reporter = _Reporter(Client(connection), options, as_json=as_json)
        return await (reporter.watch() if watch else reporter.once())
    finally:
        await connection.close()


class _Reporter:
    def __init__(self, client: Client, options: Options, *, as_json: bool) -> None:
        self._client = client
        self._options = options
        self._as_json = as_json
        self._evidence = EvidenceLoader(client, read_logs=options.read_logs)
        self._controllers = ControllerCheck(client)
        self._out, self._errors = terminal.console(), terminal.console(stderr=True)

    async def once(self) -> Exit:
        report = await self._look()
        self._print(report, indent=2)
        return report.exit_code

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
            except WhyError as error:
                # A model may yet be created, and a cluster that has answered may answer again.
                if shown is None and error.code is not Exit.NOT_FOUND:
                    raise
                if shown != (shown := one_line(str(error))):
                    self._errors.print(f"plainserve why: {shown}", soft_wrap=True)
            else:
                if shown != (shown := gist(report, has_bars=bars is not None)):
                    if not self._as_json:
                        self._out.print(f"\n{datetime.now().astimezone():%X}", style="dim")
                    self._print(report, indent=-1)
                if bars:
                    bars.update(display.progress_bars(self._out, report.models), refresh=True)
            await asyncio.sleep(max(_SECONDS_BETWEEN_LOOKS, (clock() - began) * _REST_FACTOR))

    async def _look(self) -> Report:
        loader = ModelLoader(self._client, self._options)
        try:
            views = await loader.load()
            notes = [] if views else await explain_absence(self._client, loader, self._options)
        except KubeError as error:
            refused = isinstance(error, ApiError) and error.code == HTTPStatus.UNAUTHORIZED
            problem = "the cluster refused your credentials" if refused else str(error)
            raise WhyError(problem, Exit.CANNOT_READ) from error
        except msgspec.DecodeError as error:
            problem = f"cannot understand the answer of {self._client.connection.host}: {error}"
            raise WhyError(problem, Exit.CANNOT_READ) from error
        await self._controllers.mark(views)
        failures, unread = await self._evidence.failures(views)
        models = [
            report_on(view, selected, self._options.context)
            for view, selected in zip(views, failures, strict=True)
        ]
        if self._options.only_failing:
            models = [model for model in models if model.state.exit_code is Exit.FAILING]
            if views and not models:
                notes.append(f"No model is failing in {loader.place}.")
        down = {name for view in views for name in view.controllers_down}
        if down and not self._options.name:
            notes.append(stale_status(down))
        if loader.forbidden:
            notes.append(f"You may not read {loader.forbidden}, so this may be incomplete.")
        return Report(models, [one_line(note) for note in (*notes, *unread)])

    def _print(self, report: Report, *, indent: int) -> None:
        if self._as_json:
            display.print_json(report, indent=indent)
            return
        if self._options.name:
            for number, model in enumerate(report.models):
                self._out.line(min(number, 1))
                display.print_tree(self._out, model)
        elif report.models:
            display.print_table(
                self._out, report.models, utc_now(), namespaces=self._options.everywhere
            )
        display.print_notes(report.notes)


def gist(report: Report, *, has_bars: bool = False) -> Hashable:
    """Without what changes on every turn of a crash loop, or what the bars show."""
    replace = msgspec.structs.replace

    def steady(model: ModelReport) -> ModelReport:
        failure, progress = model.failure, model.progress
        if failure:
            failure = replace(failure, restarts=0, command="", since=None)
        if progress and has_bars:
            progress = replace(progress, percent=None, detail="")
        return replace(model, failure=failure, progress=progress, restarts=None)

    return *map(steady, report.models), *report.notes
