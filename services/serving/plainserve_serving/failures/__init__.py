"""Which failures a ModelServing has. The rules for a single one are in plainserve.failure."""
