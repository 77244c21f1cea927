"""Explains why an engine that says that it listens does not pass its probe."""

import re

from plainserve.failure.causes import Source, rule_for, rules_for
from plainserve.text import sentence
from plainserve_extractor.diagnosis import Diagnosis, status_text

_PORT = re.compile(r":(\d{1,5})\b")
_PROBED_PORT = re.compile(r"(?:://|dial tcp )\S{1,60}?:(\d{1,5})[/:\"]")
_LOOPBACK = re.compile(r"://(?:127\.|localhost|\[?::1\b)")
_HOST_AND_PORT = re.compile(r"://((?:[\d.]{7,15}|localhost|\[?[0-9a-f:]{2,39}\]?):(\d{1,5}))\b")
_REFUSED = re.compile(r"dial tcp (\S{1,60}):(\d{1,5}): (?:connect: )?connection refused")
_REJECTED = re.compile(r"statuscode: 40[1345]|HTTP response to HTTPS")
_LOOPBACK_HOST = rule_for("LoopbackHost", Source.FIELDS)
_WRONG_PORT, _WRONG_PATH = (r for r in rules_for(Source.FIELDS) if r.cause == "ProbeMisdirected")
_FIX_BY_ERROR = {
    "statuscode: 404": "Correct the probe's path, which is /health for most engines.",
    "statuscode: 40": "The probe is not let in. Probe a path that needs no key, such as /health.",
    "statuscode: 5": "The engine calls itself unhealthy, so read its log.",
    "HTTP response to HTTPS": "Set the probe's scheme to HTTP.",
    "EOF": "If the engine serves TLS, set the probe's scheme to HTTPS.",
    "deadline exceeded": "Raise the probe's timeoutSeconds.",
    "timed out": "Raise the probe's timeoutSeconds.",
    "connection refused": "Check the probe's port, and that the engine's host is 0.0.0.0.",
}
_ANY_FIX = "Check the port, path and initialDelaySeconds of its startupProbe and readinessProbe."


def explain(address: str, event: str, *, is_fresh: bool) -> str:
    """Says why the probe fails, and what to change. `event` is the text of its latest Event.

    The kubelet throttles repeated Events, so after a long load that one may be minutes old.
    `is_fresh` means that the engine was listening by then.
    """
    error = status_text.pod_event(event).evidence
    listens, probed = _PORT.findall(address)[-1:], _PROBED_PORT.findall(event)[:1]
    if listens and probed and listens != probed:
        fix = f"Point the probe at port {listens[0]}, on which the engine listens."
    elif _LOOPBACK.search(address) and "connection refused" in error:
        fix = "The engine listens on loopback only, so set its host to 0.0.0.0."
    elif is_fresh:
        fix = next((fix for words, fix in _FIX_BY_ERROR.items() if words in error), _ANY_FIX)
    else:
        return f"The engine listens, but has not passed its probe. {_ANY_FIX}"
    return f"The engine listens, but its probe fails: {sentence(error)} {fix}"


def _is_loopback(address: str) -> bool:
    return _LOOPBACK.search(address) is not None


def on_loopback(address: str, probed_port: int | str) -> Diagnosis | None:
    """The engine listens on loopback, at the port that a probe of the pod's own address asks."""
    listens = _HOST_AND_PORT.search(address)
    if listens and _is_loopback(address) and listens[2] == str(probed_port):
        return Diagnosis.of(_LOOPBACK_HOST, f"it listens on {listens[1]} only")
    return None


def unreachable(address: str, event: str) -> Diagnosis | None:
    """The probe was refused at an address where the engine does not listen. Any Event will do."""
    listens, refused = _HOST_AND_PORT.search(address), _REFUSED.search(event)
    if not (listens and refused):
        return None
    if listens[2] != refused[2]:
        where = f"it listens on {listens[1]}, and its probe is refused at port {refused[2]}"
        return Diagnosis.of(_WRONG_PORT, where)
    return None if _is_loopback(f"://{refused[1]}") else on_loopback(address, refused[2])


def rejected(event: str) -> Diagnosis | None:
    """The engine refuses the probe's path or scheme. The Event must be from after it listened."""
    error = status_text.pod_event(event).evidence
    return Diagnosis.of(_WRONG_PATH, error) if _REJECTED.search(error) else None
