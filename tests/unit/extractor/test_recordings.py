"""The classifier against pods that were recorded on a real kubelet."""

import itertools
import json
from datetime import timedelta

import pytest

from plainserve.failure import message
from plainserve.failure.lifetime import merge_failure
from plainserve.service import proto_conversion
from plainserve_extractor.public import Thresholds, classify
from tests.support.pods import RECORDINGS, recording

EXPECTED = json.loads((RECORDINGS / "expected.json").read_text())


def replay(name):
    history = None
    for time, pod in recording(name):
        history = classify(history, pod, time, Thresholds())
        yield history


def reason(history):
    return history.failure and history.failure.reason


def test_every_recording_has_an_expectation():
    assert {file.stem for file in RECORDINGS.glob("*.jsonl")} == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_sequence_and_verdict_after_waiting(name):
    histories = list(replay(name))
    sequence = [key for key, _ in itertools.groupby(map(reason, histories))]
    assert (
        list(itertools.dropwhile(lambda classification: classification is None, sequence))
        == EXPECTED[name]["sequence"]
    )

    time, pod = recording(name)[-1]
    later = classify(histories[-1], pod, time + timedelta(minutes=10), Thresholds())
    assert reason(later) == EXPECTED[name]["after_waiting"]
    if reason(later) != reason(histories[-1]):
        # No event comes, so the classifier must have asked to be run again at the right time.
        due = histories[-1].recheck_at
        assert reason(classify(histories[-1], pod, due, Thresholds())) == reason(later)
        assert (
            reason(classify(histories[-1], pod, due - timedelta(seconds=1), Thresholds())) is None
        )


@pytest.mark.parametrize("name", [name for name in EXPECTED if EXPECTED[name]["sequence"]])
def test_one_fault_keeps_one_message(name):
    for classification, run in itertools.groupby(replay(name), reason):
        failures = [history.failure for history in run if classification]
        assert len({failure.message for failure in failures}) <= 1
        for failure in failures:
            parsed = message.parse(message.with_extent(failure.message, 3, 4))
            assert parsed == (failure.message, failure.pod, failure.container, failure.exit_code, 3)
            assert (
                proto_conversion.failure_from_proto(proto_conversion.failure_to_proto(failure))
                == failure
            )


@pytest.mark.parametrize("name", [name for name in EXPECTED if EXPECTED[name]["sequence"]])
def test_a_restart_of_the_extractor_at_any_point_changes_no_words(name):
    for history, (time, pod) in zip(replay(name), recording(name), strict=True):
        if history.failure and not pod.terminating:
            fresh = classify(None, pod, time + timedelta(seconds=5), Thresholds()).failure
            kept = merge_failure(history.failure, fresh)
            assert (kept.reason, kept.message) == (history.failure.reason, history.failure.message)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("crashes-without-message", 'container "engine" exited with code 2 (Error).'),
        (
            "second-container-crashes",
            'container "engine" exited with code 2: unrecognized arguments: --tp',
        ),
        ("sidecar-crashes", 'container "runtime" exited with code 3: bind: address in use'),
        ("other-init-fails", 'container "preflight" exited with code 127: nvidia-smi: not found'),
        (
            "kubelet-rejects-cpu",
            "was rejected by node node-1: Node didn't have enough resource: cpu",
        ),
        ("evicted-for-disk", 'was evicted from node node-1: Usage of EmptyDir volume "scratch"'),
        ("missing-secret", 'secret "hf-token" not found'),
        ("command-not-found", "executable file not found"),
    ],
)
def test_the_message_names_what_failed(name, text):
    *_, last = replay(name)
    assert last.failure.message.startswith(f"{name}-0-leader-0-0: ")
    assert text in last.failure.message
