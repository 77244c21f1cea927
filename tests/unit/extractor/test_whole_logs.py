"""Whole logs: in the forms of public bug reports, recorded from real programs, and from GPUs."""

import tarfile
import tomllib
from pathlib import Path

import pytest

from plainserve_extractor.public import Diagnosis, diagnose
from tests.support.upstream import upstream

REPORTS = tomllib.loads(Path(__file__).with_name("reports.toml").read_text())
RECORDED = Path(__file__).parents[2] / "recordings" / "logs"


@pytest.mark.parametrize("name", REPORTS)
def test_report(name):
    report = REPORTS[name]
    diagnosis = diagnose(report["log"], exit_code=report.get("exit_code"))
    if "quote" not in report:
        assert diagnosis == Diagnosis()
    assert report.get("quote", "") in diagnosis.evidence
    assert diagnosis.cause == report.get("cause", "")
    assert report.get("fix", "") in diagnosis.hint


@pytest.mark.parametrize(
    ("name", "exit_code", "cause", "quote", "fix"),
    [
        ("wrong-path", 1, "ModelFilesMissing", "'models/absent.gguf' (No such file", "path"),
        ("no-lora", 139, "ModelFilesMissing", "'models/lora.gguf' (No such file", "path"),
        ("cut-file", 1, "CorruptWeights", "model is corrupted or incomplete", "cut short"),
        ("cut-header", 1, "CorruptWeights", "failed to read key-value pairs", "cut short"),
        ("not-gguf", 1, "WrongModelFormat", "invalid magic characters", "Git LFS"),
        ("directory", 1, "WrongModelFormat", "failed to read magic", "not a folder"),
        ("unknown-flag", 1, "UnknownFlag", "invalid argument: --max-model-len", "Remove"),
        ("bad-flag-value", 1, "InvalidFlagValue", 'argument "--ctx-size"', "value"),
        ("no-device", 1, "InvalidFlagValue", "invalid device: CUDA0", "value"),
        ("bad-template", 1, "InvalidFlagValue", "chat template", "chat template"),
        ("quant-cache", 139, "InvalidFlagValue", "requires flash_attn", "flash-attn"),
        ("port-in-use", 1, "PortInUse", "couldn't bind HTTP server socket", "port"),
        ("too-little-memory", 139, "HostOutOfMemory", "allocate 8791.88 MB", "ctx-size"),
    ],
)
def test_recorded_llama_server(name, exit_code, cause, quote, fix):
    log = (RECORDED / f"llamacpp/{name}.log").read_bytes()
    diagnosis = diagnose(log, exit_code=exit_code)
    assert diagnosis.cause == cause
    assert quote in diagnosis.evidence
    assert fix in diagnosis.hint
    assert diagnose(log[-2048:], exit_code=exit_code) == diagnosis


@pytest.mark.parametrize("name", ["killed", "terminated"])
def test_a_llama_server_that_refused_requests_and_was_stopped_has_no_error(name):
    log = (RECORDED / f"llamacpp/{name}.log").read_bytes()
    assert b" E srv " in log
    assert diagnose(log) == Diagnosis()
    killed = diagnose(log, exit_code=137)
    assert (killed.evidence, killed.cause) == ("", "KilledBySignal")
    assert "SIGKILL" in killed.hint


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gated", "GatedModel"),
        ("not-found", "ModelNotFound"),
        ("rate-limited", "HubRateLimited"),
        ("unreachable", "HubUnreachable"),
    ],
)
def test_recorded_download(name, cause):
    log = (RECORDED / f"plainserve-download/{name}.log").read_text()
    diagnosis = diagnose(log, exit_code=1)
    assert (diagnosis.cause, diagnosis.evidence) == (cause, log.splitlines()[-1])


# By the start of the names of the runs that failed.
H100_CAUSES = {
    "codellama": "GpuOccupied",
    "meta-llama-llama-4": "GpuOccupied",
    "moonshotai": "GpuOccupied",
    "google-gemma-2": "GatedModel",
    "google-gemma-3": "GatedModel",
    "google-gemma-4": "UnsupportedArchitecture",
    "microsoft-phi-2": "ContextTooLong",
    "openai-gpt-oss": "GpuOutOfMemory",
    "qwen-qwen3-14b": "TensorParallelMismatch",
}


def test_vllm_on_real_gpus():
    with tarfile.open(upstream("h100-logs.tar.xz")) as archive:
        logs = {Path(m.name).name: archive.extractfile(m).read() for m in archive if m.isfile()}
    failed = {name: diagnose(log).cause for name, log in logs.items() if "FAILED" in name}
    healthy = [log for name, log in logs.items() if name not in failed]
    assert (len(failed), len(healthy)) == (14, 43)
    assert failed == {
        name: cause
        for name in failed
        for start, cause in H100_CAUSES.items()
        if name.startswith(start)
    }
    assert {diagnose(log) for log in healthy} == {Diagnosis()}
    # Its last lines clear all before them, so each is also read as if it were still starting.
    starting = [log[: log.index(b"Application startup complete")] for log in healthy]
    assert {diagnose(log) for log in starting} == {Diagnosis()}
