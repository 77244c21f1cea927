"""Runs plainserve-download as a pod would, with none of this machine's settings."""

import random
import subprocess
import sys
from typing import NamedTuple

from plainserve_extractor.diagnosis.logs import diagnose
from plainserve_localcluster.services import script

# No look-up of cloud credentials may leave this machine.
ISOLATED = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true", "HOME": "/nonexistent"}
WEIGHTS = "model.safetensors"
MODEL = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b"{}",
    "empty": b"",
    WEIGHTS: random.Random(0).randbytes(3_000_000),
}
NEWER = MODEL | {WEIGHTS: MODEL[WEIGHTS][::-1]}
# The piece of a file that is compared with the source, where another program has fetched it.
SAMPLE_BYTES = 1024
_FAST_CLOCK = """
import runpy, sys, time
monotonic, sleep = time.monotonic, time.sleep
time.monotonic, time.sleep = lambda: {0} * monotonic(), lambda seconds: sleep(seconds / {0})
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


class Result(NamedTuple):
    code: int
    log: str

    @property
    def cause(self):
        """What the extractor makes of the log. It must quote the last line."""
        diagnosis = diagnose(self.log)
        assert self.code == 1, self.log
        assert "Traceback" not in self.log
        assert diagnosis.hint, self.log
        assert self.log.splitlines()[-1].startswith(diagnosis.evidence[:60])
        return diagnosis.cause


class Download:
    def __init__(self, source, folder, **env):
        self.source, self.folder, self.env = source, folder, ISOLATED | env
        self.prefix, self.program = [], [script("plainserve-download")]

    def as_released(self, checkout):
        """The same download, by the code of a release."""
        packages = f"{checkout}/agent:{checkout}/lib"
        old = Download(self.source, self.folder, **self.env, PYTHONPATH=packages)
        old.program = [sys.executable, "-c", "import plainserve_agent.download.main as m; m.main()"]
        return old

    def with_fast_clock(self, times):
        """The same download, for which pauses and patience pass so many times as fast."""
        fast = Download(self.source, self.folder, **self.env)
        fast.program = [sys.executable, "-c", _FAST_CLOCK.format(times), *self.program]
        return fast

    def start(self, *flags, retry_seconds=30, stderr=subprocess.PIPE, **env):
        command = [*self.program, "--source", self.source, "--output-dir"]
        return subprocess.Popen(
            [*self.prefix, *command, self.folder, f"--retry-seconds={retry_seconds}", *flags],
            env={name: value for name, value in (self.env | env).items() if value is not None},
            stderr=stderr,
            text=True,
        )

    def run(self, *flags, **options):
        return finish(self.start(*flags, **options))

    def succeed(self, *flags, **options):
        """The files in the folder, after a run that must end well."""
        result = self.run(*flags, **options)
        assert result.code == 0, result.log
        return self.files()

    def files(self):
        found = {str(p.relative_to(self.folder)): p for p in self.folder.rglob("*") if p.is_file()}
        return {name: p.read_bytes() for name, p in found.items() if not name.startswith(".plain")}

    def partial_bytes(self):
        return sum(p.stat().st_size for p in self.folder.glob(".plainserve/partial/*"))


def finish(process):
    _, log = process.communicate(timeout=120)
    return Result(process.returncode, log)
