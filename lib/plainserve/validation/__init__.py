"""Checks on a spec. Each reports every violation, at the path that the user wrote."""
