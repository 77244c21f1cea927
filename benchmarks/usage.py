"""Where the time goes: each process's CPU seconds and API requests during a measurement."""

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from benchmarks.rig import Rig, cpu_seconds, samples
from benchmarks.rows import Row
from plainserve_localcluster.services import Service


def requests_of(service: Service) -> Counter[str]:
    """By method and resource, such as "PUT leases"."""
    sent: Counter[str] = Counter()
    for text, count in samples(service, "plainserve_api_requests_total"):
        labels = dict(re.findall(r'(\w+)="([^"]*)"', text))
        sent[f"{labels['method']} {labels['resource']}"] += int(count)
    return sent


def all_requests(rig: Rig) -> Counter[str]:
    return sum(map(requests_of, rig.services.all.values()), Counter())


def writes_among(requests: Counter[str]) -> int:
    """Leases are renewed whatever else happens, so they do not count."""
    return sum(
        count
        for what, count in requests.items()
        if not (what.startswith("GET ") or what.endswith(" leases"))
    )


class Usage:
    """Adds up the repetitions of one measurement."""

    def __init__(self, rig: Rig) -> None:
        plane = rig.plane
        self._services = rig.services.all
        self._pids = {
            "API server": plane.api_server.pid,
            "etcd": plane.etcd.pid,
            "controller manager": plane.controller_manager.pid,
            **{name: service.pid for name, service in self._services.items()},
        }
        self._seconds: dict[str, list[float]] = defaultdict(list)
        self._requests: dict[str, Counter[str]] = defaultdict(Counter)

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        sent = {name: self._sent(name) for name in self._pids}
        used = {name: cpu_seconds(pid) for name, pid in self._pids.items()}
        yield
        for name, pid in self._pids.items():
            self._seconds[name].append(cpu_seconds(pid) - used[name])
        for name in self._pids:
            self._requests[name] += self._sent(name) - sent[name]

    def rows(self, side: str) -> Iterator[Row]:
        for name, seconds in self._seconds.items():
            counts = self._requests[name].most_common(4)
            detail = ", ".join(f"{count / len(seconds):.0f} {what}" for what, count in counts)
            if max(seconds) >= 0.1:
                yield Row(f"  {side}: CPU of {name}", seconds, None, " s", detail)

    def _sent(self, name: str) -> Counter[str]:
        service = self._services.get(name)
        return requests_of(service) if service else Counter()
