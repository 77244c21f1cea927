"""Finds the ModelBoosters in a file, which is read and checked as `plainserve render` does it."""

from collections.abc import Iterator

from plainserve.api import kinds
from plainserve.validation.violation import InvalidSpecError
from plainserve_cli.commands.fit.errors import FitError
from plainserve_cli.commands.fit.questions import Question, questions_in
from plainserve_cli.files.manifests import Found, place, read_objects
from plainserve_cli.files.source import UnreadableError

_MOST_ERRORS_OF_A_MODEL = 20


def read_questions(name: str) -> Iterator[Question | FitError]:
    """A faulty manifest yields its errors, and does not stop the others."""
    try:
        objects = read_objects(name)
    except UnreadableError as error:
        yield FitError(f"{place(name, error.line)}: {error}")
        return
    for found in objects:
        if found.violations or found.kind == kinds.MODEL_BOOSTER.name:
            yield from _questions_or_errors(name, found)


def _questions_or_errors(file: str, found: Found) -> list[Question] | list[FitError]:
    if not (errors := found.errors()):
        try:
            return questions_in(found.node.value, place(file, found.node.line))
        except InvalidSpecError as error:
            errors = found.errors(error.violations)
    shown = errors[:_MOST_ERRORS_OF_A_MODEL]
    return [FitError(f"{place(file, line)}: {problem}") for line, problem in shown]
