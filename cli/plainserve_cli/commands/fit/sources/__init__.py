"""Reads models, manifests and nodes. This is all the input of `fit`."""
