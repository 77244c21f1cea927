"""Finds the first real error in a container's log, with its cause and its fix."""

import re

from plainserve.failure.causes import Source, first_match, rule_for, rules_for
from plainserve.text.redaction import clean
from plainserve_extractor.diagnosis import Diagnosis, client_text, programs, signals
from plainserve_extractor.diagnosis.log_lines import Level, last_lines, read_lines
from plainserve_extractor.diagnosis.log_messages import (
    Message,
    Severity,
    is_harmless,
    is_traceback_scaffolding,
    read_messages,
)
from plainserve_extractor.diagnosis.root_error import (
    SECONDARY_ERROR,
    Error,
    best_advice,
    find_errors,
    quote,
    root_of,
)

KILLED_WHILE_LOADING = rule_for("KilledWhileLoading", Source.ENGINE)
_NOTHING_DOWNLOADED = rule_for("ModelNotDownloaded", Source.DOWNLOAD)
_DOWNLOAD_ERRORS = tuple(r for r in rules_for(Source.DOWNLOAD) if r is not _NOTHING_DOWNLOADED)
_SIGNAL_CAUSES = {rule.cause for rule in rules_for(Source.SIGNAL)}

_HAS_WORD = re.compile(r"[^\W_]{2}")
_LINK_TO_DOCS = re.compile(r" *For (?:further|more) information| *\[type=")


def diagnose(
    log: str | bytes, *, exit_code: int | None = None, image: str = "", served: bool = False
) -> Diagnosis:
    """The error that ended a container, or `Diagnosis()` if nothing shows one.

    Where the log says nothing and `exit_code` is a signal's, the result has a cause and a fix that
    names the signal, but no evidence. The fix is worded for the program that the log shows, or
    else for the one that the name of the `image` does.

    Pass the end of the log, from the start of a line, with carriage returns left in. A whole log
    does no harm, as only its end is read. Set `served` if the run may have taken requests, which
    the end of its log need not show.
    """
    lines = last_lines(log)
    parsed = read_messages(read_lines(lines))
    served = served or parsed.served
    if served and (start := client_text.failed_start(parsed.messages, exit_code)):
        errors, served = find_errors(start), False
    elif served:
        errors = find_errors(
            client_text.fatal_messages(parsed.messages, exit_code), client_text.RULES
        )
    else:
        errors = find_errors(parsed.messages)
    signal = signals.of_exit_code(exit_code)
    if signal and signal.sudden:
        errors = [error for error in errors if _may_have_ended_it(error)]
    if not errors:
        return Diagnosis.of(signal.rule if signal else None, "")
    in_log, in_image = programs.program_of("\n".join(lines)), programs.program_of(image)
    if served:
        return _explain(errors, in_image or in_log, served=True)
    program = in_log or in_image
    if any(error.rule is _NOTHING_DOWNLOADED for error in errors):
        return _why_nothing_was_downloaded(parsed.messages, errors, program)
    return _explain(errors, program)


def has_served(log: str | bytes) -> bool:
    """The end of this log shows that its engine could take requests."""
    return read_messages(read_lines(last_lines(log))).served


def last_line(log: str | bytes) -> str:
    """The last line that says something, cleaned; empty if there is none, or it is no error."""
    for line in reversed(list(read_lines(last_lines(log)))):
        text = line.text
        noise = text.startswith("    ") or is_traceback_scaffolding(text)
        if _HAS_WORD.search(text) and not noise and not _LINK_TO_DOCS.match(text):
            return "" if line.level is Level.BELOW_ERROR or is_harmless(text) else quote([text])
    return ""


def is_signal_only(diagnosis: Diagnosis) -> bool:
    """The diagnosis rests on the exit code alone."""
    return not diagnosis.evidence and diagnosis.cause in _SIGNAL_CAUSES


def is_secondary(diagnosis: Diagnosis) -> bool:
    """The evidence only says that something else failed."""
    return not diagnosis.cause and bool(SECONDARY_ERROR.search(diagnosis.evidence))


def _may_have_ended_it(error: Error) -> bool:
    """An engine that meets an exception may kill itself, as SGLang does."""
    return error.is_known or error.is_secondary or error.message.severity is Severity.EXCEPTION


def _explain(errors: list[Error], program: str | None, *, served: bool = False) -> Diagnosis:
    root = root_of(errors)
    evidence = quote(root.message.lines, root.rule)
    if served:
        evidence = clean(client_text.in_known_words(evidence, root.rule))
    message, rule = best_advice(root, errors)
    if rule is None:
        return Diagnosis(evidence)
    return Diagnosis(evidence, rule.cause, rule.fix(evidence if served else message.text, program))


def _why_nothing_was_downloaded(
    messages: list[Message], errors: list[Error], program: str | None
) -> Diagnosis:
    # huggingface_hub reports a rejection as a mere warning when the target directory exists.
    # With no model to show for it, that warning was the error.
    rejections = [
        Error(message, rule)
        for message in messages
        if (rule := first_match(_DOWNLOAD_ERRORS, message.text))
    ]
    others = [e for e in errors if e.rule is not _NOTHING_DOWNLOADED and not e.is_secondary]
    found = _explain(rejections + others or errors, program)
    return found if found.cause else Diagnosis.of(_NOTHING_DOWNLOADED, found.evidence)
