"""The checks pass in a plain clone, and in the checkout that the release workflow makes."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.support.upstream import REPO

NEEDS_UPSTREAM = """
from tests.support.upstream import upstream, upstream_crds

def test_file():
    upstream("h100-runs.csv")

def test_crds():
    upstream_crds("workload")
"""


@pytest.fixture
def run_ci(tmp_path):
    """The real .ci/run, in a clone whose only tests are those above."""
    clone = tmp_path / "clone"
    for name in (".ci/run", "tests/support/upstream.py"):
        (clone / name).parent.mkdir(parents=True)
        shutil.copy(REPO / name, clone / name)
    (clone / "test_it.py").write_text(NEEDS_UPSTREAM)
    recipe = f"'{sys.executable}' -m pytest -ra test_it.py"
    others = ".venv/.dev lint check-install e2e faults:\n\t@test $@ != '$(FAILING)'"
    (clone / "Makefile").write_text(f"test:\n\t{recipe}\n{others}\n")
    # What an outer make and pytest have set must not reach the inner ones.
    env = {"PATH": os.environ["PATH"], "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return lambda **more: subprocess.run(
        [clone / ".ci/run"], env=env | more, capture_output=True, text=True, check=False
    )


def test_a_clone_passes_and_says_what_it_skipped(run_ci):
    result = run_ci()
    assert result.returncode == 0, result.stdout
    assert "needs ../shared/upstream/h100-runs.csv, from llm-d-incubation" in result.stdout
    assert "were skipped" in result.stdout.splitlines()[-1]


def test_a_missing_file_fails_where_the_folder_exists(run_ci, tmp_path):
    (tmp_path / "shared/upstream/crds").mkdir(parents=True)
    (tmp_path / "shared/upstream/crds/other.yaml").touch()
    result = run_ci()
    assert result.returncode != 0
    assert "lacks h100-runs.csv" in result.stdout
    assert "lacks crds/workload*" in result.stdout


@pytest.mark.parametrize("step", ["lint", "check-install", "faults", "e2e"])
def test_a_step_that_fails_beside_another_fails_the_run_and_is_named(run_ci, step):
    result = run_ci(FAILING=step)
    assert result.returncode != 0
    assert re.findall(r"make (\S+).*: FAILED in \d+ s", result.stdout) == [step]


def test_the_release_workflow_fetches_the_history_that_the_upgrade_tests_run():
    workflow = yaml.safe_load((REPO / ".github/workflows/release.yaml").read_text())
    steps = workflow["jobs"]["release"]["steps"]
    (checkout,) = (step for step in steps if step.get("uses", "").startswith("actions/checkout@"))
    assert checkout["with"].get("fetch-depth") == 0
