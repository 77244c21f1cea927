"""Turns the API server's rejection of a child into a failure, or into violations of the spec."""

import re
from collections.abc import Iterator
from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

from msgspec.structs import replace

from plainserve.api import kinds
from plainserve.api.meta import Json, whole_seconds
from plainserve.api.reasons import Reason
from plainserve.failure import Failure, message, quota
from plainserve.failure.causes import Rule, Source, first_match, rule_for, rules_for
from plainserve.kube.errors import ApiError
from plainserve.text import one_line
from plainserve.validation import pod_template
from plainserve.validation.violation import Path, Violation, parse_path

_FORBIDDEN_PREFIX = re.compile(r'^\S+ "[^"]*" is forbidden: ')
_RULES = rules_for(Source.REJECTION)
_NAME_TAKEN = rule_for("NameTaken", Source.FIELDS)


class Rejection(NamedTuple):
    """Why an object cannot be created."""

    evidence: str
    rule: Rule | None
    affects_others: bool
    """Objects like it would be rejected too."""


def by_server(answer: str) -> Rejection:
    text = _FORBIDDEN_PREFIX.sub("", answer)
    return Rejection(one_line(text), first_match(_RULES, text), affects_others=True)


def name_taken(kind: str) -> Rejection:
    evidence = f"a {kind} of that name belongs to something else"
    return Rejection(evidence, _NAME_TAKEN, affects_others=False)


def exhausted_resources(rejection: Rejection) -> dict[str, Fraction]:
    """What is left of each entry of a quota that is too full. Empty if room would not help."""
    if rejection.rule is None or rejection.rule.cause != "QuotaExceeded":
        return {}
    if quota.never_fits(rejection.evidence):
        return {}
    return quota.room_left(rejection.evidence) or {"pods": Fraction(0)}


def to_failure(rejection: Rejection, kind: str, name: str, revision: str, now: datetime) -> Failure:
    summary = f"the {noun(kind)} cannot be created"
    failure = own_failure(Reason.CREATION_FAILED, name, summary, *rejection[:2], now)
    return replace(failure, revision=revision)


def noun(kind: str) -> str:
    return "pod" if kind == kinds.POD.name else kind


def own_failure(
    reason: Reason, name: str, summary: str, evidence: str, rule: Rule | None, since: datetime
) -> Failure:
    """A failure that serving finds itself, and that the extractor knows nothing of."""
    cause, hint = (rule.cause, rule.hint) if rule else ("", "")
    return Failure(
        reason=reason.value,
        message=message.compose(name, summary, evidence=evidence, hint=hint),
        summary=summary,
        evidence=evidence,
        pod=name,
        first_seen_time=whole_seconds(since),
        cause=cause,
        hint=hint,
    )


def violations(error: ApiError, template: Json, path: Path) -> Iterator[Violation]:
    """A pod has its template's layout, so the server's paths hold below `path`."""
    if unknown := error.unknown_fields:
        suggestions = dict(pod_template.unknown_fields(template, path))
        for field in unknown:
            here = (*path, *parse_path(field))
            yield Violation(here, suggestions.get(here, "unknown field"))
    elif error.causes:
        # The server checks some things in an order that varies, and the message must not.
        for cause in sorted(error.causes, key=lambda cause: (cause.field, cause.message)):
            yield Violation((*path, *parse_path(cause.field)), cause.message)
    else:
        yield Violation((*path, "spec"), error.message)
