"""Builds the report on a saved log, in the form of the report on a model."""

import itertools
from collections.abc import Iterator

from plainserve.api.reasons import Reason
from plainserve.failure import message
from plainserve.text.redaction import clean
from plainserve_cli.commands.why.report import FailureReport, ModelReport, Report, Source, State
from plainserve_cli.commands.why.saved_log.repeats import without_repeats
from plainserve_cli.commands.why.saved_log.search import diagnose_all, is_long
from plainserve_cli.commands.why.saved_log.streams import Origin, read_streams
from plainserve_cli.terminal import safe
from plainserve_extractor.public import Diagnosis, diagnose


def report_on_log(name: str, log: str, earlier: Iterator[str], exit_code: int | None) -> Report:
    """`earlier` has the parts of the log that come before `log`. They are read only if need be."""
    errors = _errors(_diagnoses(log, earlier, exit_code), exit_code)
    failure = _failure(errors, exit_code) if errors else None
    model = ModelReport(
        kind="Log",
        namespace="",
        name=safe(name),
        state=State.FAILED if failure else State.NO_ERROR_FOUND,
        available=False,
        model_serving="",
        ready_pods=None,
        pods=None,
        url="",
        detail="" if failure else _what_to_try(log, exit_code),
        failure=failure,
    )
    notes = []
    if others := ["/".join(filter(None, origin)) for origin, _ in errors[1:] if any(origin)]:
        notes.append(clean(f"There are errors in the lines of {', '.join(others)} too."))
    return Report([model], notes)


def _diagnoses(log: str, earlier: Iterator[str], exit_code: int | None) -> dict[Origin, Diagnosis]:
    """Of each stream, the longest first."""
    streams = {origin: without_repeats(text) for origin, text in read_streams(log).items()}
    longest_first = sorted(streams, key=lambda origin: -len(streams[origin]))
    of_end = {origin: diagnose(streams[origin], exit_code=exit_code) for origin in longest_first}
    if any(diagnosis.cause and diagnosis.evidence for diagnosis in of_end.values()):
        return of_end
    start = next(earlier, "")
    if not (start or any(map(is_long, streams.values()))):
        return of_end
    return of_end | diagnose_all(itertools.chain([start], earlier, [log]), exit_code)


def _errors(
    found: dict[Origin, Diagnosis], exit_code: int | None
) -> list[tuple[Origin, Diagnosis]]:
    """The one to show comes first: the first that has a cause, if any has."""
    by_code_alone = diagnose("", exit_code=exit_code)
    errors = [
        (origin, diagnosis)
        for origin, diagnosis in found.items()
        if diagnosis not in (by_code_alone, Diagnosis())
        # systemd says that a service has failed, and not why or whether it came back.
        and (origin.container != "systemd" or diagnosis.cause)
    ]
    if not errors and by_code_alone != Diagnosis():
        return [(Origin(), by_code_alone)]
    return sorted(errors, key=lambda error: not error[1].cause)


def _failure(errors: list[tuple[Origin, Diagnosis]], exit_code: int | None) -> FailureReport:
    origin, diagnosis = errors[0]
    container = clean(origin.container)
    return FailureReport(
        # A log alone does not show that the program ended.
        reason="" if exit_code is None else Reason.CRASHED,
        summary=message.summarise("", container, exit_code),
        cause=diagnosis.cause,
        evidence=safe(diagnosis.evidence),
        hint=safe(diagnosis.hint),
        source=Source.LOG,
        pod=clean(origin.pod),
        container=container,
        exit_code=exit_code,
        other_pods=len({other.pod for other, _ in errors} - {origin.pod, ""}),
    )


def _what_to_try(log: str, exit_code: int | None) -> str:
    previous = "If the container has restarted, save its log with kubectl logs --previous."
    if not log.strip():
        return f"The log is empty. {previous}"
    if exit_code is None:
        return f"If the program has ended, give its --exit-code. {previous}"
    return f"The log does not say why the program exited with code {exit_code}. {previous}"
