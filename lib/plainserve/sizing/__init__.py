"""Model shapes, GPUs, and the memory formulas that hold for any engine.

Nothing here reads a file or an engine's flags. Each engine's own formulas are in its folder.
This module has the units, and the two errors that leave a model without an estimate.
"""

import math

MIB = 2**20
GIB = 2**30


class FitError(Exception):
    """Input that is wrong or cannot be read. It is printed as one line."""


class NotCoveredError(Exception):
    """A sound model or flag that the formulas do not cover. The verdict is Unknown."""


def round_up(number: float, step: int) -> int:
    return math.ceil(number / step) * step


def format_bytes(size: float) -> str:
    return f"{size / GIB:,.1f} GiB" if size >= GIB else f"{size / MIB:,.1f} MiB"
