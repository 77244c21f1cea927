"""Tells whether a log is that of a given run of a container.

The API offers only the current and the previous run, and the kubelet moves both on before the
pod's status says so. Its timestamps, which come from the same clock as the status, settle it.
"""

import re
from datetime import datetime, timedelta

from plainserve.api.pod import Terminated

_STAMP = re.compile(
    rb"^(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d)) ", re.MULTILINE
)
# The status has whole seconds, and the runtime stamps a line a moment after it was written.
_EARLY = timedelta(seconds=1)
_LATE = timedelta(seconds=3)


def of_run(log: bytes, run: Terminated) -> bytes:
    """The log without the kubelet's timestamps, or nothing if another run wrote it."""
    last = _last_time(log)
    if last and run.started_at and last < run.started_at - _EARLY:
        return b""
    if last and run.finished_at and last > run.finished_at + _LATE:
        return b""
    return _STAMP.sub(b"", log)


def _last_time(log: bytes) -> datetime | None:
    stamp = _STAMP.match(log, log.rfind(b"\n", 0, -1) + 1)
    try:
        return datetime.fromisoformat(stamp[1].decode()) if stamp else None
    except ValueError:
        return None
