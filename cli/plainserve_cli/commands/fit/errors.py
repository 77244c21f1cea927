"""The two ways in which `fit` has no estimate."""


class FitError(Exception):
    """Input that is wrong or cannot be read. It is printed as one line."""


class NotCoveredError(Exception):
    """A sound model or flag that the formulas do not cover. The verdict is Unknown."""
