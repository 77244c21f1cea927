import os
from pathlib import Path

import pytest

from tests.support.engine_parser import running_parser


@pytest.fixture(scope="session")
def sglang():
    with running_parser(os.environ["SGLANG_VENV"], Path(__file__).parent) as parser:
        yield parser
