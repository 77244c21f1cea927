"""Which failures a ModelServing has, for both loops. plainserve.failure has the rules for one."""
