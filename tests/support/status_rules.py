"""Rules that every status obeys at every moment. Each status that a test's models go through is
checked against them."""

import re
from types import SimpleNamespace

from plainserve.api.reasons import Reason, is_wait

FAILURES = set(Reason)


def conditions(obj):
    return {c["type"]: c for c in (obj or {}).get("status", {}).get("conditions", [])}


def main_condition(obj):
    found = conditions(obj)
    return found.get("Active") or found.get("Available")


def words(condition):
    return condition["reason"], condition["message"]


def check_status(obj):
    found, status = conditions(obj), obj.get("status", {})
    if not found:
        return
    for condition in found.values():
        assert re.fullmatch(r"[A-Z][A-Za-z]+", condition["reason"]), condition
        assert condition["observedGeneration"] == status["observedGeneration"], condition
        assert condition["message"].isprintable(), condition
        assert 0 < len(condition["message"].encode()) <= 1024, condition
    main = main_condition(obj)
    assert not (main["status"] == "True" and main["reason"] in FAILURES), main
    if obj["kind"] == "ModelServing":
        (holding,) = [c for c in found.values() if c["status"] == "True"]
        assert words(holding) == words(main), found
    else:
        assert set(found) == {"Initialized", "Active", "Failed"}, found
        assert not (found["Failed"]["status"] == main["status"] == "True"), found
    if model := status.get("modelStatus"):
        info = model.get("lastFailureInfo")
        assert (words(info) if info else None) == (
            words(main) if main["reason"] in FAILURES | {"ModelAbnormal"} else None
        ), status
        assert (model["transitionStatus"] == "UpToDate") == (main["status"] == "True"), status
        assert model["available"] == (model["states"]["activeModelState"] == "Loaded"), status
        if info and is_wait(SimpleNamespace(reason=info["reason"], cause=info.get("cause", ""))):
            assert "FailedToLoad" not in model["states"].values(), status


def check_transition(before, after):
    """The transition time moves only with the status. A test may have removed that whole."""
    if before["metadata"]["uid"] != after["metadata"]["uid"] or "status" not in after:
        return
    for kind, old in conditions(before).items():
        new = conditions(after)[kind]
        if old["status"] == new["status"]:
            assert old["lastTransitionTime"] == new["lastTransitionTime"], (old, new)
