"""Other projects' CRDs, examples and logs, which are read in place and never committed."""

from pathlib import Path

import pytest
import yaml

REPO = Path(__file__).resolve().parents[2]
UPSTREAM = REPO.parent / "shared" / "upstream"

# By the start of the path.
_SOURCES = {
    "crds": "the repositories of Kthena, Volcano, KServe, KEDA and the Gateway API's extension",
    "examples": "volcano-sh/kthena",
    "engine-logs": "runs of vLLM",
    "h100": "llm-d-incubation/llm-d-planner",
}


def upstream(relative):
    """The path of an upstream file or folder. A clone has none, and there the test is skipped."""
    __tracebackhide__ = True  # the report of a skip then names the test
    if not UPSTREAM.is_dir():
        source = next(text for start, text in _SOURCES.items() if relative.startswith(start))
        pytest.skip(f"needs ../shared/upstream/{relative}, from {source}")
    path = UPSTREAM / relative
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        pytest.fail(f"../shared/upstream lacks {relative}")
    return path


def upstream_crds(*names):
    """CRDs by the start of their file names, such as "workload" or "scheduling"."""
    __tracebackhide__ = True
    files = []
    for name in names:
        found = sorted(upstream("crds").glob(f"{name}*"))
        files += found or pytest.fail(f"../shared/upstream lacks crds/{name}*")
    return [yaml.load(file.read_text(), yaml.CSafeLoader) for file in files]
