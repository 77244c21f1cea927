"""Decides whose metrics may be read, and whether a run of readings shows an overload."""
