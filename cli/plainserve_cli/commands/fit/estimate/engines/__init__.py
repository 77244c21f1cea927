"""One file for each engine's use of memory."""
