"""vLLM exports what the recording rules read."""

import os
from pathlib import Path

from tests.support.engine_metrics import exported, read_by_rules


def test_every_series_that_the_rules_read_exists(tmp_path):
    env = {"VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1"}
    samples = exported(os.environ["VLLM_VENV"], Path(__file__).parent, tmp_path / "text", **env)
    read = read_by_rules(samples, r"vllm:\w+|http_\w+")
    assert [name for name, values in read.items() if not values] == []
    # The request for an unknown route is left out, and so are those that wait for a transfer.
    assert read["http_requests_total"] == [1, 1]
    assert read["vllm:num_requests_waiting_by_reason"] == [3, 3]
    statuses = {s.labels["status"] for s in samples if s.name == "http_requests_total"}
    assert statuses == {"4xx", "5xx"}
