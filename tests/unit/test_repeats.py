"""The back-off of a write that is needed again and again."""

from plainserve.kube.backoff import WriteBackoff
from tests.support.pods import at


def tries(limiter, seconds, error=""):
    """The moments at which a write that is always needed goes out."""
    sent = []
    for moment in (tick / 2 for tick in range(seconds * 2)):
        limiter.forget_settled(at(moment))
        if limiter.allows("write", at(moment)):
            limiter.record("write", at(moment), error)
            sent.append(moment)
    return sent


def test_the_delays_double_up_to_their_limit():
    limiter = WriteBackoff()
    assert tries(limiter, 47) == [0, 0.5, 1, 2, 4, 8, 16, 31, 46]
    assert (limiter.persistent_errors(), limiter.allows("another", at(47))) == ({"write": ""}, True)


def test_a_hiccup_is_not_lasting():
    limiter = WriteBackoff()
    tries(limiter, 3, "500")
    assert limiter.persistent_errors() == {}


def test_a_success_ends_a_lasting_error_at_once():
    limiter = WriteBackoff()
    tries(limiter, 5, "500")
    assert limiter.persistent_errors() == {"write": "500"}
    limiter.record("write", at(8))
    assert (limiter.persistent_errors(), limiter.next_look(at(8))) == ({}, None)


def test_a_write_that_has_held_is_forgotten():
    limiter = WriteBackoff()
    tries(limiter, 5)
    limiter.forget_settled(at(10))
    assert (limiter.persistent_errors(), limiter.next_look(at(10))) == ({}, None)
