"""Only what is too deep is cut off."""

import json

from plainserve.api import decoding


def test_a_wide_document_and_brackets_in_strings_are_left_alone():
    text = json.dumps({"wide": [{"a": []}] * 1000, "text": '\\"' + "[{" * 1000}).encode()
    assert decoding.cut(text) == text


def test_each_deep_branch_is_cut_and_stays_over_the_limit():
    branch = "[" * 9000 + '"]]\\"]"' + "]" * 9000
    document = json.loads(decoding.cut(f'{{"a":{branch},"b":{branch},"last":1}}'.encode()))
    assert document["last"] == 1
    assert document["a"] == document["b"]
    assert decoding.MAX_DEPTH < json.dumps(document["a"]).count("[") < decoding.MAX_DEPTH + 20
