"""Decides which pod templates a model runs, from those stored in its ControllerRevisions."""
