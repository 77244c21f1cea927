"""The stage that a starting container's log shows, and what is said of a probe that fails."""

import itertools
import tarfile
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plainserve.api.meta import utc_now, whole_seconds
from plainserve.api.status import Stage
from plainserve_agent.download import progress as downloads
from plainserve_extractor.public import Readings, progress_of
from tests.support.pods import RECORDINGS, at
from tests.support.upstream import upstream
from tests.unit.extractor.reading import STARTING_POD, log_after_each, probe_fails, readings, step

SGLANG_LISTENS = "The server is fired up and ready to roll!"


def read(log, known=None):
    return readings(log, known=known and Readings(known)).log


def stages_of(lines):
    return [stage for stage, _ in itertools.groupby(state.stage for state in log_after_each(lines))]


def test_vllm_on_real_gpus_never_moves_backwards():
    with tarfile.open(upstream("h100-logs.tar.xz")) as archive:
        healthy = [m for m in archive if m.isfile() and "FAILED" not in m.name]
        logs = [archive.extractfile(member).read().decode() for member in healthy]
    assert len(logs) == 43
    for log in logs:
        start, served, rest = log.partition("Application startup complete")
        stretches = [*start.split("\n"), served + rest]
        assert stages_of(stretches) == [None, "LoadingWeights", "Compiling", "WarmingUp"]
        whole = read(log)
        assert (whole.stage, whole.address) == (Stage.WARMING_UP, "http://0.0.0.0:8000")


def test_real_llama_cpp():
    log = (RECORDINGS / "logs/llamacpp/killed.log").read_text()
    assert stages_of(log.splitlines()) == [None, "LoadingWeights", "WarmingUp"]
    assert read(log).address == "http://127.0.0.1:59555"


def test_another_program_that_listens_is_not_the_engine():
    assert read("exporter listening on http://127.0.0.1:9090").listening_since is None


def test_sglang_does_not_count_as_listening_while_it_warms_up():
    lines = [
        "[2026-03-04 10:00:01 TP0] Load weight begin. avail mem=78.50 GB",
        "[2026-03-04 10:00:09 TP0] KV Cache is allocated. #tokens: 400000",
        "[2026-03-04 10:00:09 TP1] Load weight end. type=Qwen3ForCausalLM",
        "[2026-03-04 10:00:30] INFO:     Uvicorn running on http://0.0.0.0:30000",
    ]
    assert stages_of(lines) == [None, "LoadingWeights", "WarmingUp"]
    assert read("\n".join(lines)).listening_since is None
    before = whole_seconds(utc_now())
    assert before <= read(SGLANG_LISTENS).listening_since <= utc_now()


@pytest.mark.parametrize(
    ("log", "stage", "percent", "detail"),
    [
        ("Starting to load model org/model...", "LoadingWeights", None, ""),
        (
            "\rLoading safetensors checkpoint shards:   0% Completed | 0/4 [00:00<?, ?it/s]"
            "\rLoading safetensors checkpoint shards:  75% Completed | 3/4 [00:09<00:03,  3.1s/it]",
            "LoadingWeights",
            75,
            "3 of 4 files",
        ),
        (
            "Starting to load model org/model...\n"
            "model.safetensors:  45%|████▌     | 2.2G/4.9G [00:10<00:12, 220MB/s]",
            "Downloading",
            45,
            "2.2G of 4.9G, 220MB/s, 00:12 left",
        ),
        ("tokenizer.json: 100%|██| 9.09M/9.09M [00:00<00:00, 30MB/s]", None, None, ""),
        (
            "\rCapturing CUDA graphs (decode, FULL):  20%|██   | 7/35 [00:01<00:04]INFO a line",
            "WarmingUp",
            20,
            "Capturing CUDA graphs (decode, FULL): 7 of 35",
        ),
        (
            "Capturing batches (bs=8 avail_mem=9.1 GB):  50%|█| 9/18 [",
            "WarmingUp",
            50,
            "Capturing CUDA graphs: 9 of 18",
        ),
    ],
)
def test_bars(log, stage, percent, detail):
    found = read(log)
    assert (found.stage, found.percent, found.detail) == (stage, percent, detail)


def test_what_our_downloader_prints(capsys, monkeypatch):
    clock = [0]
    monkeypatch.setattr(downloads.time, "monotonic", lambda: clock[0])
    progress = downloads.Progress()
    progress.begin(4 * 10**9, {"a": 0})
    progress.show()
    clock[0] = 5
    progress.resume("a", 10**9)
    progress.show()
    found = read(capsys.readouterr().err)
    assert (found.percent, found.detail) == (25, "1.0 GB of 4.0 GB, 200.0 MB/s, 15 s left")


def test_times_are_those_of_the_kubelets_stamps():
    log = (
        "2026-03-04T09:00:01.123456789Z Downloading: 1.0 MB of 9.0 MB (11%), 1.0 MB/s, 8 s left\n"
        "2026-03-04T10:00:04.123456789+01:00 Downloading: 2.0 MB of 9.0 MB (22%), 9 B/s\n"
        "2026-03-04T09:00:07.123456789Z Downloading: 2.0 MB of 9.0 MB (22%), 0 B/s\n"
    )
    found = read(log)
    assert [time.second for time in (found.since, found.moved_at, found.read_to)] == [1, 4, 7]
    assert read(log.splitlines()[-1], found) == found


REFUSED = (
    'Startup probe failed: Get "http://10.0.0.7:{0}/health": '
    "dial tcp 10.0.0.7:{0}: connect: connection refused"
)


@pytest.mark.parametrize(
    ("address", "event", "is_fresh", "words"),
    [
        (
            "http://0.0.0.0:8000",
            REFUSED.format(8080),
            False,
            "refused. Point the probe at port 8000",
        ),
        ("http://127.0.0.1:8000", REFUSED.format(8000), False, "set its host to 0.0.0.0"),
        ("http://0.0.0.0:8000", REFUSED.format(8000), False, "has not passed its probe. Check"),
        (
            "",
            "Readiness probe failed: HTTP probe failed with statuscode: 404",
            True,
            "404. Correct the probe's path",
        ),
        ("", "", False, "initialDelaySeconds"),
    ],
)
def test_a_probe_that_fails_on_an_engine_that_listens(address, event, is_fresh, words):
    line = f"Starting vLLM server on {address}" if address else SGLANG_LISTENS
    known = replace(probe_fails(STARTING_POD, line, event, 20 if is_fresh else 0), read_at=at(20))
    assert words in progress_of("m-0", step(STARTING_POD), known).detail


PIECES = ["Starting to load model", "checkpoint shards: 999% Completed | 9/9", "Compiling a graph"]
PIECES += [
    "Downloading: 1 B of 2 B (50%), 0 B/s",
    "KV cache size: ",
    "srv  main: listening on http://",
    "\n",
]
PIECES += [
    "0001-01-01T00:00:00+23:00 ",
    "2026-03-04T09:00:01Z ",
    "2026-03-04 ",
    "\r",
    "\x1b[0m",
    "{",
]


@given(st.lists(st.lists(st.sampled_from(PIECES) | st.text(max_size=5)).map("".join)))
def test_any_log_gives_a_phase_that_only_rises_and_a_clean_detail(stretches):
    for before, known in itertools.pairwise(log_after_each(stretches)):
        assert known.phase >= before.phase
        assert known.detail.isprintable()
        assert 0 <= (known.percent or 0) <= 100
