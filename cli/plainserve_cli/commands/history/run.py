"""Runs `history`: sums each kept revision up, and prints them as a table or as JSON."""

from collections.abc import Iterator
from datetime import datetime

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from plainserve.adapters.modelserving import OwnWorkload
from plainserve.api.status import FailureInfo, FieldChange
from plainserve.api.updates import Outcome
from plainserve.changes import Changes
from plainserve_cli import terminal
from plainserve_cli.reports import display
from plainserve_cli.reports.loader import connect, find_own_model
from plainserve_cli.reports.query import Query
from plainserve_cli.reports.revisions import History, KeptRevision, read_history
from plainserve_cli.terminal import safe

_LISTED = 10
_COLOURS = {
    Outcome.GOOD.value: "green",
    Outcome.SERVED.value: "green",
    Outcome.TRIAL_FAILED.value: "red",
    Outcome.ROLLED_BACK.value: "red",
}


class _Row(msgspec.Struct, frozen=True, rename="camel"):
    """One revision. These are also the fields of the JSON output."""

    revision: str
    time: datetime
    outcome: str
    current: bool
    serving: bool
    from_revision: str
    changes: tuple[FieldChange, ...] | None
    """None where `from_revision` is no longer kept."""
    unlisted_changes: int
    cause: str
    message: str


async def run(query: Query, *, as_json: bool) -> None:
    async with connect("history", query) as client:
        workload = await find_own_model(client, query)
        history = await read_history(client, workload)
    rows = list(_rows(history, workload.serving_revisions()))
    notes = list(_notes(workload, rows))
    if as_json:
        model = {"kind": workload.kind.name, "namespace": workload.obj.namespace}
        display.print_json(model | {"name": workload.obj.name, "revisions": rows, "notes": notes})
        return
    if rows:
        _print_table(terminal.console(), rows)
    display.print_notes(notes)


def _rows(history: History, serving: set[str]) -> Iterator[_Row]:
    revisions = history.revisions
    for position, revision in enumerate(revisions[:_LISTED]):
        record = revision.record
        older = next((r.name for r in revisions[position + 1 :] if _came_before(r, revision)), "")
        before = (record.from_revision if record else "") or older
        changes = history.changes(before, revision) if before else Changes()
        failure = (record.failure if record and revision.has_failed else None) or FailureInfo()
        yield _Row(
            revision=revision.name,
            time=revision.began,
            outcome=_outcome(revision, is_current=position == 0),
            current=position == 0,
            serving=revision.name in serving,
            from_revision=safe(before),
            changes=None if changes is None else changes.listed,
            unlisted_changes=changes.unlisted if changes else 0,
            cause=safe(failure.cause or failure.reason),
            message=safe(failure.message),
        )


def _came_before(other: KeptRevision, revision: KeptRevision) -> bool:
    """A return to a model's first revision puts it above those that followed it."""
    has_followed = other.record is not None and other.record.from_revision == revision.name
    theirs, own = (each.stored.metadata.creation_timestamp for each in (other, revision))
    return not has_followed and theirs <= own


def _outcome(revision: KeptRevision, *, is_current: bool) -> str:
    if revision.record is None:
        return "Unknown"
    was_under_way = revision.record.outcome in (Outcome.IN_TRIAL, Outcome.ROLLING_OUT)
    return "Superseded" if was_under_way and not is_current else revision.record.outcome


def _notes(workload: OwnWorkload, rows: list[_Row]) -> Iterator[str]:
    if not rows:
        yield f"{workload.obj.name} has no revision yet."
    if workload.has_invalid_spec():
        yield "The present spec is invalid, so it has no revision. plainserve why says why."
    elif workload.is_status_outdated():
        yield "Its controller has not seen the latest spec yet."


def _print_table(console: Console, rows: list[_Row]) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in ("REVISION", "TIME", "OUTCOME", "SERVES"):
        table.add_column(heading, no_wrap=True)
    table.add_column("CHANGES", overflow="fold")
    for row in rows:
        changes = Changes(row.changes or (), row.unlisted_changes)
        # A pipe gets one line for each revision.
        lines = changes.lines() if console.is_terminal else [changes.line()]
        parts = [*filter(None, lines), *_remarks(row)]
        table.add_row(
            row.revision,
            f"{row.time.astimezone():%Y-%m-%d %H:%M:%S}",
            Text(row.outcome, _COLOURS.get(row.outcome, "")),
            "yes" if row.serving else "no",
            display.with_arrows(console, ("\n" if console.is_terminal else " ").join(parts)),
        )
    display.print_rows(console, table)


def _remarks(row: _Row) -> Iterator[str]:
    if row.changes is None:
        yield f"(from {row.from_revision}, which is no longer kept)"
    elif not row.from_revision:
        yield "(the first that is kept)"
    if row.cause:
        yield f"(failed: {row.cause})"
