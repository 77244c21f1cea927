"""Units of memory, rounding, and sizes as people read them."""

import math

MIB = 2**20
GIB = 2**30


def round_up(number: float, step: int) -> int:
    return math.ceil(number / step) * step


def in_words(size: float) -> str:
    return f"{size / GIB:,.1f} GiB" if size >= GIB else f"{size / MIB:,.1f} MiB"
