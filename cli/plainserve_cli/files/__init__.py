"""Reads manifests from files, for `render` and `fit`."""
