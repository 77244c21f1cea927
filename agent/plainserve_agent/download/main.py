"""The plainserve-download command."""

import argparse
import json
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

from plainserve_agent.download import selection
from plainserve_agent.download.errors import Cause, DownloadError
from plainserve_agent.download.handover import hand_over
from plainserve_agent.download.job import Job
from plainserve_agent.download.progress import say
from plainserve_agent.download.request import SCHEMES, Request
from plainserve_agent.download.settings import CONFIG_KEYS, Settings

_PROGRAM = "plainserve-download"
_TICK_SECONDS = 0.25
# A request that stays silent is given up early enough to be tried several times.
_SILENCES_PER_RETRY_TIME = 4


def _source(text: str) -> tuple[str, str]:
    scheme, _, location = text.partition("://")
    if scheme.lower() not in SCHEMES or not location.strip("/"):
        known = ", ".join(f"{name}://" for name in SCHEMES)
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {known} followed by a location")
    return scheme.lower(), location.strip("/")


def _positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 100_000:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 100000")
    return int(text)


def _commit(text: str) -> str:
    if not re.fullmatch("([0-9a-f]{7,64})?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not the hex ID of a commit")
    return text


def _absolute(text: str) -> Path:
    return Path(text).absolute()


def _config(text: str) -> dict[str, str]:
    try:
        given = dict(json.loads(text))
    except (ValueError, TypeError) as error:  # argparse's own message would quote the keys
        raise argparse.ArgumentTypeError("it is not a JSON object") from error
    return {name: str(given[key]) for key, name in CONFIG_KEYS.items() if given.get(key)}


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        _PROGRAM, description="Downloads a model. Exit code 0 means that it is whole."
    )
    add = parser.add_argument
    add("--source", "-s", required=True, type=_source, metavar="URI", help="such as hf://org/name")
    add("--output-dir", "-o", required=True, type=_absolute, metavar="DIR", help="its folder")
    add("--include", action="append", default=[], metavar="GLOB", help="only these; repeatable")
    add(
        "--format",
        choices=selection.PREFERENCE,
        default=selection.PREFERENCE[0],
        help="the weights to prefer where there is no --include (default: %(default)s)",
    )
    add("--strict-format", action="store_true", help="fail unless PyTorch can load the weights")
    add("--file", action="append", default=[], metavar="PATH", help="it must be there; repeatable")
    add("--projector", action="store_true", help="also the GGUF model's vision projector")
    add("--single-gguf", action="store_true", help="fail unless the files are one GGUF model")
    add("--allow-no-weights", action="store_true", help="take a source with only a config")
    add("--max-workers", "-w", type=_positive, default=8, metavar="N", help="files at a time")
    add(
        "--retry-seconds",
        type=_positive,
        default=os.environ.get("PLAINSERVE_RETRY_SECONDS") or "120",
        metavar="N",
        help="give up after this long without progress (default: %(default)s)",
    )
    add("--config", "-c", type=_config, default={}, metavar="JSON", help="Kthena's settings")
    add(
        "--commit",
        type=_commit,
        default=os.environ.get("PLAINSERVE_MODEL_COMMIT", ""),
        metavar="ID",
        help="this commit, wherever the revision points now",
    )
    add("--link-dir", type=_absolute, metavar="DIR", help="gets links to one commit's files")
    add("--reuse", type=_absolute, metavar="DIR", help="a folder that may have the same files")
    add("--shared", action="store_true", help="other tenants may have filled the folder")
    add("--termination-log", type=_absolute, metavar="FILE", help="gets the commit on success")
    add("--scripts-dir", type=_absolute, metavar="DIR", help="gets the engines' shell scripts")
    add("--hand-over-to", type=_positive, metavar="UID", help="only give this user the folder")
    return parser.parse_args()


def _request(options: argparse.Namespace) -> Request:
    scheme, location = options.source
    return Request(
        scheme,
        location,
        directory=options.output_dir,
        wanted=selection.Wanted(
            sorted(options.include),
            options.format,
            options.single_gguf,
            options.allow_no_weights,
            options.file,
            options.projector,
            options.strict_format,
        ),
        workers=options.max_workers,
        retry_seconds=options.retry_seconds,
        settings=Settings(
            {**os.environ, **options.config}, options.retry_seconds / _SILENCES_PER_RETRY_TIME
        ),
        commit=options.commit,
        link_directory=options.link_dir,
        reuse=options.reuse,
        shared=options.shared,
        termination_log=options.termination_log,
        scripts_directory=options.scripts_dir,
    )


def _supervise(job: Job, request: Request) -> int:
    """Runs the job in another thread, so that no blocked request keeps a signal waiting."""
    done, signals = threading.Event(), list[int]()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.append(received))
    outcome = ThreadPoolExecutor(1).submit(job.run)
    outcome.add_done_callback(lambda _: done.set())
    while not done.wait(_TICK_SECONDS):
        if signals:
            say("Stopped. The next run goes on from here.")
            return 128 + signals[0]
        job.lock.renew(job.progress.moves)
        job.progress.show()
    if (error := outcome.exception()) is None:
        return 0
    known = error if isinstance(error, DownloadError) else DownloadError(Cause.OTHER, repr(error))
    say(f"{_PROGRAM}: error: [{known.cause}] {request.uri}: {known}")
    return 1


def main() -> NoReturn:
    # Pods with other users but the same fsGroup may share the cache.
    os.umask(0o002)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    options = _options()
    if options.hand_over_to:
        hand_over(options.output_dir, options.reuse, options.hand_over_to)
        raise SystemExit(0)
    request = _request(options)
    job = Job(request)
    try:
        code = _supervise(job, request)
    finally:
        job.lock.release()
    # An ordinary exit would wait for the transfers that are still running.
    os._exit(code)
