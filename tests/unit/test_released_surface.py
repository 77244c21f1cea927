"""Everything that was released is still there. tests/surface lists it, and may only grow."""

import pytest

from scripts import surface
from tests.support.upstream import REPO


@pytest.mark.parametrize("section", surface.SECTIONS)
def test_nothing_is_removed_or_changed(section):
    released = (REPO / f"tests/surface/{section}.txt").read_text().splitlines()
    today = set(surface.SECTIONS[section](REPO))
    assert released
    assert [line for line in released if line not in today] == []
