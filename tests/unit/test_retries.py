"""The lists of what another try can cure."""

from plainserve.failure.causes import RULES
from plainserve.failure.retries import FUTILE, PASSING


def test_each_listed_cause_is_in_the_catalogue_and_in_one_list():
    assert {rule.cause for rule in RULES} >= FUTILE | PASSING
    assert not FUTILE & PASSING
