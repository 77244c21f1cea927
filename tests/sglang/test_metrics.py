"""SGLang exports what the recording rules read."""

import os
from pathlib import Path

import prometheus_client

from tests.support.engine_metrics import exported, read_by_rules


def test_every_series_that_the_rules_read_exists(tmp_path):
    # SGLang's venv has only what its parser needs.
    (tmp_path / "prometheus_client").symlink_to(Path(prometheus_client.__file__).parent)
    venv, here = os.environ["SGLANG_VENV"], Path(__file__).parent
    samples = exported(venv, here, tmp_path / "text", PYTHONPATH=str(tmp_path))
    read = read_by_rules(samples, r"sglang:\w+")
    assert [name for name, values in read.items() if not values] == []
    # The request for an unknown route is left out, and so is the queue of one priority.
    assert read["sglang:http_responses_total"] == [1]
    assert read["sglang:num_queue_reqs"] == [3]
    statuses = {s.labels["status_code"] for s in samples if s.name == "sglang:http_responses_total"}
    assert statuses == {"404", "500"}
