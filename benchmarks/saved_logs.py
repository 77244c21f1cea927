"""Times `plainserve why --log`, from the start of the process to its exit."""

import base64
import itertools
import json
import random
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.commands import Run, run
from benchmarks.rows import Row
from plainserve_cli.exits import Exit
from plainserve_localcluster.services import script

_REPETITIONS = 5
_ORDINARY_BYTES = 200_000
_HUGE_BYTES = 100_000_000
_ERROR = "\ntorch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"


def _request(number: int) -> str:
    prompt = base64.b32encode(random.Random(number).randbytes(30)).decode()
    return f"(APIServer pid=1) INFO 03-04 10:00:02 [logger.py:42] Received request: {prompt}\n"


def _health_check(number: int) -> str:
    return f'INFO:     10.0.0.1:{number % 65536} - "GET /health HTTP/1.1" 503 Service Unavailable\n'


def _progress_bar(number: int) -> str:
    return f"\rFetching: {number % 100}%|{'█' * (number % 20):20}| {number} [00:01<00:09, 2it/s]"


def _in_docker(text: str) -> str:
    entry = {"log": text, "stream": "stderr", "time": "2026-03-04T10:00:01.123456789Z"}
    return json.dumps(entry) + "\n"


def _filler(piece: Callable[[int], str], size: int) -> Iterator[str]:
    for number in itertools.count():
        yield (text := piece(number))
        if (size := size - len(text.encode())) <= 0:
            return


def _huge_logs() -> Iterator[tuple[str, list[str], Iterator[str], list[str]]]:
    """The error stands before the filler, unless that is too varied to be dropped."""
    yield "varied lines", [], _filler(_request, _HUGE_BYTES), [_ERROR]
    yield "health checks", [_ERROR], _filler(_health_check, _HUGE_BYTES), []
    yield "a progress bar", [_ERROR], _filler(_progress_bar, _HUGE_BYTES), []
    yield "one line", [_ERROR], _filler(lambda _: "x" * 1000, _HUGE_BYTES), []
    in_docker = _filler(lambda number: _in_docker(_health_check(number)), _HUGE_BYTES)
    yield "Docker's JSON", [_in_docker(_ERROR)], in_docker, []


def _from_file(file: Path) -> Run:
    return run([script("plainserve"), "why", "--log", file], {}, exit_code=Exit.FAILING)


def _from_pipe(file: Path) -> Run:
    with subprocess.Popen(["cat", file], stdout=subprocess.PIPE) as cat:
        command = [script("plainserve"), "why", "--log", "-"]
        return run(command, {}, stdin=cat.stdout, exit_code=Exit.FAILING)


def _write(file: Path, pieces: Iterator[str]) -> None:
    with file.open("w", encoding="utf-8") as log:
        log.writelines(pieces)
    # A fast answer counts only if it is right.
    command = [script("plainserve"), "why", "--log", str(file)]
    if b"GpuOutOfMemory" not in subprocess.run(command, capture_output=True, check=False).stdout:
        raise RuntimeError("why --log did not find the cause")


def measure() -> Iterator[Row]:
    peaks: list[float] = []
    with tempfile.TemporaryDirectory(prefix="plainserve-bench-") as scratch:
        file = Path(scratch) / "engine.log"
        _write(file, itertools.chain(_filler(_request, _ORDINARY_BYTES), [_ERROR]))
        seconds = [_from_file(file).seconds for _ in range(_REPETITIONS)]
        yield Row("why --log: 200 KB", seconds, 1, " s")
        for shape, *parts in _huge_logs():
            _write(file, itertools.chain(*parts))
            for source, read in (("file", _from_file), ("pipe", _from_pipe)):
                runs = [read(file) for _ in range(_REPETITIONS)]
                peaks += (each.megabytes for each in runs)
                title = f"why --log: 100 MB of {shape}, {source}"
                yield Row(title, [each.seconds for each in runs], 3, " s")
    yield Row("why --log: most memory", [max(peaks)], 200, " MB")
