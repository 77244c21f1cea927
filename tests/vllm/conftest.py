import os
from pathlib import Path

import pytest

from tests.support.engine_parser import running_parser


@pytest.fixture(scope="session")
def vllm():
    env = {"VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1"}
    with running_parser(os.environ["VLLM_VENV"], Path(__file__).parent, **env) as parser:
        yield parser
