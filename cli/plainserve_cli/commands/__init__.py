"""One folder for each command. No command imports another.

A folder's `__init__.py` has the command's arguments. It imports the rest only when the command
runs, so that the other commands start quickly.
"""
