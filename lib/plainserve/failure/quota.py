"""Reads the figures in a ResourceQuota's refusal."""

import re
from fractions import Fraction

from plainserve.api.quantity import parse_quantity

_LIST = re.compile(r"\b(requested|used|limited): (\S+)")
_ENTRY = re.compile(r"([\w./-]+)=([^,]+)")


def room_left(answer: str) -> dict[str, Fraction]:
    """How much is still unused of each entry that was exceeded, such as `pods`."""
    figures = _figures(answer)
    used = figures.get("used", {})
    return {
        entry: most - used.get(entry, most) for entry, most in figures.get("limited", {}).items()
    }


def never_fits(answer: str) -> bool:
    """The object asks for more than the whole quota, so no deletion can make room for it."""
    figures = _figures(answer)
    requested = figures.get("requested", {})
    return any(requested.get(entry, 0) > most for entry, most in figures.get("limited", {}).items())


def _figures(answer: str) -> dict[str, dict[str, Fraction]]:
    return {
        name: {entry: parse_quantity(n) or Fraction(0) for entry, n in _ENTRY.findall(entries)}
        for name, entries in _LIST.findall(answer)
    }
