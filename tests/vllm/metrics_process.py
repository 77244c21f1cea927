"""Runs in vLLM's venv. It writes what vLLM's own app and logger export to the file that is named.

There is no engine behind the app, so a well-formed request fails, and the figures are made up.
"""

import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock


def main():
    from starlette.testclient import TestClient
    from vllm.config import VllmConfig
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.entrypoints.launchers.app import build_app
    from vllm.platforms import current_platform
    from vllm.utils.argparse_utils import FlexibleArgumentParser
    from vllm.v1.metrics.loggers import PrometheusStatLogger
    from vllm.v1.metrics.stats import SchedulerStats

    # The check asks for the CPU's kernels, which nothing here runs.
    with mock.patch.object(current_platform, "check_and_update_config"):
        config = VllmConfig()
    config.model_config = SimpleNamespace(
        served_model_name="m", max_model_len=1024, is_diffusion=False
    )
    logger = PrometheusStatLogger(config, engine_indexes=[0, 1])
    for engine in (0, 1):
        stats = SchedulerStats(num_running_reqs=4, num_waiting_reqs=3, num_skipped_waiting_reqs=2)
        logger.record(stats, None, engine_idx=engine)

    parser = ServeSubcommand().subparser_init(FlexibleArgumentParser().add_subparsers())
    app = build_app(parser.parse_args(["m"]), ("generate",))
    client = TestClient(app, raise_server_exceptions=False)
    client.post("/v1/completions", json={"prompt": "a"})
    client.post("/v1/chat/completions", json={"messages": 1})
    client.post("/no-such-route")
    Path(sys.argv[1]).write_text(client.get("/metrics").text)


if __name__ == "__main__":
    main()
