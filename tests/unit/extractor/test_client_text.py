"""What a client sends is never quoted, and an error that the engine survived gives no cause."""

import pytest

from plainserve.api.meta import utc_now
from plainserve.failure.causes import RULES, Source
from plainserve_extractor.public import Diagnosis, Thresholds, classify, diagnose
from tests.support.engine_logs import (
    API_SERVER,
    LOADED,
    SERVING,
    STARTING,
    prefixed,
    traceback,
)
from tests.support.pods import at, container, exited, pod, stamp
from tests.unit.extractor.reading import readings
from tests.unit.extractor.statuses import pod_event

PRIVATE = "Maria Quist maria@example.org 4111111111111111"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
UP = STARTING + LOADED + SERVING
HANDLER = API_SERVER + "ERROR 03-04 10:01:00 [serving_chat.py:222] "
CORE = "(EngineCore pid=77) ERROR 03-04 10:02:00 [core.py:936] "
SGLANG_UP = "[2026-03-04 10:00:00] server_args=ServerArgs()\n" + (
    "[2026-03-04 10:00:30] INFO:     Application startup complete.\n"
)
SGLANG_READY = SGLANG_UP + "[2026-03-04 10:00:40] The server is fired up and ready to roll!\n"


def access(status, prefix=API_SERVER, request="POST /v1/chat/completions"):
    return f'{prefix}INFO:     10.0.0.1:4 - "{request} HTTP/1.1" {status}\n'


def engine_dies(error):
    dead = "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue."
    return prefixed(CORE, "EngineCore encountered a fatal error.\n" + traceback(error)) + prefixed(
        API_SERVER + "ERROR 03-04 10:02:00 [async_llm.py:1] ",
        "AsyncLLM output_handler failed.\n" + traceback(dead),
    )


REFUSALS = {
    "vllm": lambda text: UP + prefixed(HANDLER, traceback(f"ValueError: bad role {text}")),
    "vllm, uncaught": lambda text: (
        UP
        + access(500)
        + prefixed(API_SERVER, "ERROR:    Exception in ASGI application\n")
        + prefixed(API_SERVER, traceback(f"KeyError: {text}"))
    ),
    "vllm, logging requests": lambda text: (
        f"{UP}{API_SERVER}INFO 03-04 10:01:00 [logger.py:4] Received request: {text!r}\n"
    ),
    "sglang": lambda text: f"{SGLANG_READY}[2026-03-04 10:01:00] Error in request: {text}\n",
    "llama.cpp": lambda text: (
        f'main: model loaded\nsrv    operator(): got exception: {{"message":{text!r}}}\n'
    ),
}
# Every text that the catalogue knows, as something that a client may send.
KNOWN = [
    example
    for rule in RULES
    if {Source.AGENT, Source.DOWNLOAD, Source.ENGINE} & set(rule.sources)
    for example in rule.examples[:1]
    if "\n" not in example
]


@pytest.mark.parametrize("afterwards", ["", access(400) + access(200)], ids=["silent", "answers"])
@pytest.mark.parametrize("engine", REFUSALS)
def test_no_words_of_a_client_explain_a_kill(engine, afterwards):
    silent = diagnose("", exit_code=137)
    for text in KNOWN:
        log = REFUSALS[engine](f"{text} {PRIVATE}") + afterwards
        assert diagnose(log, exit_code=137) == silent, text


@pytest.mark.parametrize("exit_code", [None, 0, 1, 139, 143])
@pytest.mark.parametrize("engine", REFUSALS)
@pytest.mark.parametrize("text", ["error: unrecognized arguments: --fast", "CUDA out of memory"])
def test_a_refused_request_explains_no_ending(engine, text, exit_code):
    log = REFUSALS[engine](f"{text} {PRIVATE}")
    assert diagnose(log, exit_code=exit_code) == diagnose("", exit_code=exit_code)


@pytest.mark.parametrize(
    "forged",
    [
        f"[2026-03-04 10:01:00 TP0] Scheduler hit an exception: {traceback(OOM)}",
        "hang-check: error: [EngineHung] the engine has not answered for 90 s",
        traceback(OOM),
    ],
)
def test_line_breaks_in_a_request_forge_no_death(forged):
    log = REFUSALS["sglang"](f"\n{forged}\n") + access(400, "[2026-03-04 10:01:00] ")
    assert diagnose(log) == Diagnosis()


@pytest.mark.parametrize("engine", REFUSALS)
def test_an_excerpt_without_the_start_is_read_as_strictly(engine):
    log = REFUSALS[engine](f"error: unrecognized arguments: --fast {PRIVATE}")
    excerpt = log.removeprefix(UP).removeprefix(SGLANG_READY).removeprefix("main: model loaded\n")
    assert excerpt != log
    assert diagnose(excerpt) == Diagnosis()


def test_an_engine_that_answers_its_probe_has_survived():
    log = UP + traceback(OOM) + access(200, request="GET /health")
    assert diagnose(log, exit_code=1) == Diagnosis()


@pytest.mark.parametrize("exit_code", [None, 0, 1, 137])
@pytest.mark.parametrize("afterwards", ["", access(500) * 30])
def test_the_error_that_ended_a_serving_engine_is_still_found(exit_code, afterwards):
    log = REFUSALS["vllm"]("No space left on device") + engine_dies(OOM) + afterwards
    found = diagnose(log, exit_code=exit_code)
    assert (found.cause, found.evidence) == ("GpuOutOfMemory", OOM)
    assert "max-num-seqs" in found.hint


def test_a_stream_that_opens_while_the_engine_dies_hides_nothing():
    core, _, server = engine_dies(OOM).partition(API_SERVER)
    assert diagnose(UP + core + access(200) * 3 + API_SERVER + server).cause == "GpuOutOfMemory"


@pytest.mark.parametrize(
    "error",
    [
        f"ValueError: {PRIVATE}",
        f"ValueError: invalid value {PRIVATE!r}",
        "ValueError: invalid value 'CUDA out of memory'",
        f"RuntimeError: error: unrecognized arguments: --fast {PRIVATE}",
    ],
)
def test_a_request_that_kills_the_engine_is_not_quoted(error):
    found = diagnose(UP + engine_dies(error), exit_code=1)
    assert found.evidence.startswith(error.partition(" ")[0])
    assert found.cause == ""
    assert not any(word in found.evidence for word in [*PRIVATE.split(), "CUDA"])


def test_a_known_error_is_quoted_without_the_request_in_it():
    found = diagnose(UP + engine_dies(f"RuntimeError: for {PRIVATE}: CUDA out of memory. 5550123"))
    assert found.cause == "GpuOutOfMemory"
    assert "CUDA out of memory" in found.evidence
    assert not any(word in found.evidence for word in [*PRIVATE.split(), "5550123"])


def test_sglangs_own_warm_up_is_part_of_its_start():
    error = "ModuleNotFoundError: No module named 'flashinfer'"
    log = f"{SGLANG_UP}[2026-03-04 10:00:35 TP0] Scheduler hit an exception: {traceback(error)}"
    found = diagnose(log, exit_code=137)
    assert (found.cause, found.evidence) == ("PythonModuleMissing", error)


def crash(message, *, was_ready, probe, code=1):
    run = exited(600, code, message=message)
    run["terminated"]["startedAt"] = stamp(5)
    engine = {"name": "engine"} | ({"readinessProbe": {}} if probe else {})
    state = pod(container(run), since=600 if was_ready else 0, spec={"containers": [engine]})
    return classify(None, state, at(601), Thresholds()).failure


@pytest.mark.parametrize("code", [1, 137])
@pytest.mark.parametrize(
    ("message", "probe"),
    [
        (f"{PRIVATE}\n", True),
        (f"{HANDLER}error: unrecognized arguments: --fast {PRIVATE}\n", True),
        (f"{'so ' * 700}error: unrecognized arguments: --fast {PRIVATE}\n"[-2048:], False),
        (f"{PRIVATE}\nhang-check: error: [EngineHung] the engine has not answered\n", True),
    ],
)
def test_a_termination_message_may_be_the_end_of_a_request(message, probe, code):
    failure = crash(message, was_ready=True, probe=probe, code=code)
    assert failure.cause == diagnose("", exit_code=code).cause
    assert "Maria" not in failure.message


@pytest.mark.parametrize(("was_ready", "probe"), [(False, True), (True, False)])
def test_a_run_that_no_client_reached_is_quoted_whole(was_ready, probe):
    line = "vllm: error: unrecognized arguments: --fast"
    failure = crash(line, was_ready=was_ready, probe=probe)
    assert (failure.cause, failure.evidence) == ("UnknownFlag", line)


def test_our_own_hang_check_is_believed():
    line = "hang-check: error: [EngineHung] the engine has not answered for 90 s"
    failure = crash(f"{line}\n", was_ready=True, probe=True, code=137)
    assert (failure.cause, failure.evidence) == ("EngineHung", line)


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        (f'{{"last_error": "{PRIVATE}"}}', ""),
        (f"Liveness probe failed {PRIVATE}", ""),
        (
            f"HTTP probe failed with statuscode: 500 {PRIVATE}",
            ": HTTP probe failed with statuscode: 500",
        ),
        (
            f'Get "http://10.0.0.7:80/": malformed HTTP response "{PRIVATE}"',
            ': Get "http://pod:80/": malformed HTTP response',
        ),
    ],
)
def test_of_a_probes_output_only_the_kubelets_words_are_quoted(output, shown):
    found = pod_event(f"Readiness probe failed: {output}", was_ready=True)
    assert (found.cause, found.evidence) == (
        "ReadinessProbeFailed",
        f"Readiness probe failed{shown}",
    )


def test_no_request_moves_the_progress():
    sent = (
        f"{HANDLER}Capturing CUDA graphs (Maria Quist):  50%|##| 1/2\n"
        f"{HANDLER}Starting vLLM server on http://127.0.0.1:1/maria@example.org\n"
    )
    start = f"{STARTING}{LOADED}Starting vLLM server on http://0.0.0.0:8000\n{SERVING}"
    now = f"{utc_now().isoformat()} "
    start, sent = prefixed(now, start), prefixed(now, sent)
    honest = readings(start)
    assert honest.log.address == "http://0.0.0.0:8000"
    assert readings(start + sent).log == honest.log
    assert readings(sent, known=honest).log == honest.log
