"""Runs `wait`: looks as `why` does, prints each change, and ends with the verdict."""

import asyncio
import contextlib
from collections.abc import Hashable
from datetime import datetime
from functools import partial

from plainserve.kube.client import Client
from plainserve_cli import one_model, terminal
from plainserve_cli.commands.wait.verdict import Verdict, is_new_and_placed, judge
from plainserve_cli.commands.why import display
from plainserve_cli.commands.why.controllers import ControllerCheck
from plainserve_cli.commands.why.evidence import EvidenceLoader
from plainserve_cli.commands.why.model_report import report_on
from plainserve_cli.commands.why.options import Options
from plainserve_cli.commands.why.outages import stale_status
from plainserve_cli.commands.why.report import Report
from plainserve_cli.commands.why.run import gist
from plainserve_cli.exits import Exit, WhyError

_SECONDS_BETWEEN_LOOKS = 1
# A slow cluster is left alone for this many times as long as the last look took.
_REST_FACTOR = 4


async def run(asked: Options, seconds: int) -> Exit:
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    async with one_model.connected("wait", asked) as client:
        observer = _Observer(client, asked)
        # The first look is outside the timeout, so that there is always something to show.
        verdict = await observer.look()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                verdict = verdict or await observer.follow()
    if verdict is None:
        late = f"{asked.name} does not serve in full after {seconds} s"
        unknown = f"the time is up after {seconds} s. {observer.obstacle}"
        raise WhyError(unknown if observer.obstacle else late, Exit.NOT_YET)
    if verdict.code is not Exit.SERVING:
        raise WhyError(f"{asked.name}: {verdict.why}", verdict.code)
    return verdict.code


class _Observer:
    def __init__(self, client: Client, asked: Options) -> None:
        self._client, self._asked = client, asked
        self._evidence = EvidenceLoader(client, read_logs=True)
        self._other_evidence = EvidenceLoader(client, read_logs=True)
        self._controllers = ControllerCheck(client)
        self.obstacle = ""
        """Why the last look could not end the wait, whatever the pods do."""
        self._out = terminal.console()
        self._shown: Hashable = None

    async def follow(self) -> Verdict:
        clock, took = asyncio.get_running_loop().time, 0.0
        while True:
            await asyncio.sleep(max(_SECONDS_BETWEEN_LOOKS, took * _REST_FACTOR))
            began = clock()
            try:
                if verdict := await self.look():
                    return verdict
            except WhyError as error:
                # A cluster that has answered may answer again.
                if error.code is not Exit.CANNOT_READ:
                    raise
                if self._is_news(note := terminal.safe(str(error))):
                    display.print_notes([f"plainserve wait: {note}"])
            took = clock() - began

    async def look(self) -> Verdict | None:
        view = await one_model.find(self._client, self._asked)
        await self._controllers.mark([view])
        self.obstacle = stale_status(view.controllers_down) if view.controllers_down else ""
        (selected,), notes = await self._evidence.failures([view])
        model = report_on(view, selected, self._asked.context)
        verdict = judge(view, selected, model.state)
        if verdict is None and selected:
            # A failure that may pass, or one of an old pod, can hide one that will not.
            (other,), _ = await self._other_evidence.failures(
                [view], partial(is_new_and_placed, view)
            )
            if other and (verdict := judge(view, other, model.state)):
                model = report_on(view, other, self._asked.context)
        if self._is_news(gist(Report([model], notes))):
            self._out.print(f"\n{datetime.now().astimezone():%X}", style="dim")
            display.print_tree(self._out, model)
            display.print_notes(notes)
        return verdict

    def _is_news(self, shown: Hashable) -> bool:
        before, self._shown = self._shown, shown
        return before != shown
