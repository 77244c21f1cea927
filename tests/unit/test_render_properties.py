"""Any file gives `render`'s reader documents or one clear error, and what it prints reads back."""

import contextlib
import json

from hypothesis import given
from hypothesis import strategies as st

from plainserve_cli.commands.render.output import as_yaml
from plainserve_cli.files import documents
from plainserve_cli.files.source import UnreadableError

SYNTAX = [
    "a",
    "1",
    "0x",
    "1e9",
    ": ",
    "- ",
    "? ",
    "\n",
    "\n  ",
    "\t",
    "---\n",
    "...\n",
    "%YAML 1.1\n",
]
SYNTAX += [
    *"{}[],'\"#|>\\",
    "&x ",
    "*x",
    "<<: ",
    "!!binary ",
    "!!int ",
    "! ",
    "\\ud800",
    "é",
    "\x85",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text(),
    lambda values: st.lists(values) | st.dictionaries(st.text(), values),
    max_leaves=10,
)


@given(st.lists(st.sampled_from(SYNTAX), max_size=30).map("".join))
def test_any_text_gives_plain_values_or_a_clear_error(text):
    with contextlib.suppress(UnreadableError):
        for document in documents.parse(text):
            assert json.loads(json.dumps(document.value, allow_nan=False)) == document.value


@given(st.dictionaries(st.text(), VALUES))
def test_json_and_our_own_output_read_back_unchanged(value):
    for text in (json.dumps(value), as_yaml(value)):
        assert [document.value for document in documents.parse(text)] == [value]
