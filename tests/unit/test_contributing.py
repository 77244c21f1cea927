"""The files and functions that the contributors' pages name exist."""

import re

import pytest

from tests.support.upstream import REPO

GUIDE = (REPO / "CONTRIBUTING.md").read_text()
PACKAGES = dict(re.findall(r"(?m)^\| `(\w+)/` \| `(\S+)/` \|$", GUIDE))
TEXT = GUIDE + (REPO / "docs/architecture.md").read_text()
NAMED = set(re.findall(r"`([\w.-]+)/([\w/-]+\.(?:py|toml))`(?:, `(\w+)` \|)?", TEXT))


@pytest.mark.parametrize(("top", "rest", "name"), sorted(NAMED))
def test_a_named_file_exists_and_defines_the_name_beside_it(top, rest, name):
    source = (REPO / PACKAGES.get(top, top) / rest).read_text()
    assert not name or re.search(rf"(def|class) {name}\b", source)
