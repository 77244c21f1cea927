"""Finds the ModelBoosters in a file, which is read and checked as `plainserve render` does it."""

from collections.abc import Iterator

from plainserve.api import kinds
from plainserve.validation.violation import InvalidSpecError, Violation
from plainserve_cli.commands.fit.errors import FitError
from plainserve_cli.commands.fit.questions import Question, questions_in
from plainserve_cli.files import documents, source
from plainserve_cli.files.selection import Found, objects_in

_MOST_ERRORS_OF_A_MODEL = 20


def read_questions(name: str) -> Iterator[Question | FitError]:
    """A faulty manifest yields its errors, and does not stop the others."""
    shown = "<stdin>" if name == source.STDIN else name
    try:
        parsed = documents.parse(source.read_text(name))
    except source.UnreadableError as error:
        yield FitError(f"{shown}:{error.line}: {error}" if error.line else f"{shown}: {error}")
        return
    for document in parsed:
        for found in objects_in(document):
            if found.violations or found.kind == kinds.MODEL_BOOSTER.name:
                yield from _questions_or_errors(shown, found)


def _questions_or_errors(file: str, found: Found) -> list[Question] | list[FitError]:
    node, violations = found.node, list(found.violations)
    errors = [
        (line, Violation(path, "is written twice; keep one of them"))
        for path, line in node.repeated_keys()
    ]
    try:
        if not (errors or violations):
            return questions_in(node.value, f"{file}:{node.line}")
    except InvalidSpecError as error:
        violations = error.violations
    errors += [(node.line_of(violation.path), violation) for violation in violations]
    return [
        FitError(f"{file}:{line}: {violation if violation.path else violation.problem}")
        for line, violation in errors[:_MOST_ERRORS_OF_A_MODEL]
    ]
