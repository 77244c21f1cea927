"""docs/operations.md has one row for each flag of the services, and for no other."""

import re

from scripts import surface
from tests.support.upstream import REPO


def test_the_tables_of_flags_match_the_services():
    declared = re.findall(r"(?m)^plainserve-\w+ (--[-a-z0-9]+)", "\n".join(surface.flags(REPO)))
    page = (REPO / "docs/operations.md").read_text()
    rows = re.findall(r"(?m)^\| `(--[-a-z0-9]+)` \| .+ \| .+ \|$", page)
    assert sorted(rows) == sorted(set(declared) - {"--help", "--version"})
