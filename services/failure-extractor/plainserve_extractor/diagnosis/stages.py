"""Reads from a starting container's log how far it has got."""

import re
from dataclasses import dataclass, replace
from datetime import datetime

from plainserve.api.meta import whole_seconds
from plainserve.api.status import Stage
from plainserve.engines.log_profile import Phase
from plainserve_extractor.diagnosis.programs import PROFILES

_STAGES = {
    Phase.ABOUT_TO_LOAD: Stage.LOADING_WEIGHTS,
    Phase.DOWNLOADING: Stage.DOWNLOADING,
    Phase.LOADING: Stage.LOADING_WEIGHTS,
    Phase.COMPILING: Stage.COMPILING,
    Phase.WARMING_UP: Stage.WARMING_UP,
}
_MILESTONES = [(m, re.compile(m.pattern)) for profile in PROFILES for m in profile.milestones]
_LISTENING = [re.compile(pattern) for profile in PROFILES for pattern in profile.listening]
_STAMP_LENGTH = len("2026-01-01T00:00:00.000000000+00:00 ")


@dataclass(frozen=True, slots=True)
class LogProgress:
    """What one run's log has said so far."""

    phase: Phase = Phase.UNKNOWN
    since: datetime | None = None
    percent: int | None = None
    detail: str = ""
    moved_at: datetime | None = None
    """When bytes last arrived, if the downloader is one that reports at a steady rate."""
    listening_since: datetime | None = None
    address: str = ""
    read_to: datetime | None = None
    """The time of the last line that was read."""

    @property
    def stage(self) -> Stage | None:
        return _STAGES.get(self.phase)


def advance(known: LogProgress, log: str, now: datetime) -> LogProgress:
    """Adds a further stretch of the log, with the kubelet's timestamps. It may overlap the last."""
    known = replace(known, read_to=_time_at(log, len(log) - 1) or known.read_to)
    # Once clients can reach the engine, whatever its log says may be their text.
    if known.listening_since:
        return known
    if listening := _first(_LISTENING, log):
        log = log[: listening.end()]
    for phase in sorted((phase for phase in _STAGES if phase >= known.phase), reverse=True):
        if found := _lines_of(phase, log):
            known = _in_phase(known, phase, found, now)
            break
    if listening:
        since = _time_at(log, listening.start()) or whole_seconds(now)
        return replace(known, listening_since=since, address=listening["address"])
    return known


def _first(patterns: list[re.Pattern[str]], log: str) -> re.Match[str] | None:
    matches = filter(None, (pattern.search(log) for pattern in patterns))
    return min(matches, key=lambda match: match.start(), default=None)


def _lines_of(phase: Phase, log: str) -> list[tuple[re.Match[str], str]]:
    """In the order of the log, each with the form of its detail."""
    found = (
        (match, milestone.detail)
        for milestone, pattern in _MILESTONES
        if milestone.phase is phase
        for match in pattern.finditer(log)
    )
    return sorted(found, key=lambda item: item[0].start())


def _in_phase(
    known: LogProgress, phase: Phase, found: list[tuple[re.Match[str], str]], now: datetime
) -> LogProgress:
    def time_of(match: re.Match[str]) -> datetime:
        return _time_at(match.string, match.start()) or whole_seconds(now)

    (first, _), (last, detail) = found[0], found[-1]
    values, continues = last.groupdict(), known.stage is _STAGES[phase]
    moved_at = None
    if "steady_rate" in values:
        moving = [m for m, _ in found if m.groupdict().get("steady_rate") not in (None, "0 B/s")]
        moved_at = time_of(moving[-1]) if moving else known.moved_at or time_of(first)
    return replace(
        known,
        phase=phase,
        since=known.since if continues else time_of(first),
        percent=min(int(values["percent"]), 100) if "percent" in values else None,
        detail=detail.format_map(values),
        moved_at=moved_at,
    )


def _time_at(log: str, position: int) -> datetime | None:
    """The timestamp of the line that has this position."""
    start = log.rfind("\n", 0, position) + 1
    try:
        time = datetime.fromisoformat(log[start : start + _STAMP_LENGTH].partition(" ")[0])
    except ValueError:
        return None
    return whole_seconds(time) if time.tzinfo else None
