"""Runs in SGLang's venv. It writes what SGLang's own collectors export to the file that is named.

SGLang's server needs a GPU, so the app and the figures are made up.
"""

import sys
from pathlib import Path


def main():
    from fastapi import FastAPI, Response
    from prometheus_client import generate_latest
    from sglang.srt.observability import http_request_metrics, metrics_collector
    from sglang.srt.runtime_context import get_context
    from sglang.srt.server_args import ServerArgs
    from starlette.testclient import TestClient

    arguments = ServerArgs(model_path="dummy", enable_metrics=True)
    get_context().set_server_args(arguments)
    labels = {"model_name": "m", "engine_type": "unified"}
    tokenizer = metrics_collector.TokenizerMetricsCollector(arguments, labels)
    tokenizer.observe_time_to_first_token(labels, 0.3, stream=True)
    tokenizer.observe_one_finished_request(labels, 5, 20, 0, 1.0, False)
    ranks = {"tp_rank": 0, "pp_rank": 0, "moe_ep_rank": 0, "priority": ""}
    scheduler = metrics_collector.SchedulerMetricsCollector(labels | ranks, server_args=arguments)
    waiting = metrics_collector.QueueCount(3, {1: 3})
    scheduler.log_stats(metrics_collector.SchedulerStats(num_queue_reqs=waiting))

    app = FastAPI()
    app.post("/v1/completions")(lambda: Response(status_code=500))
    http_request_metrics.add_http_request_metrics_middleware(app)
    http_request_metrics.init_http_request_metrics()
    client = TestClient(app)
    client.post("/v1/completions")
    client.post("/no-such-route")
    Path(sys.argv[1]).write_bytes(generate_latest())


if __name__ == "__main__":
    main()
