"""The workload loop and the status loop, and their I/O. The pure packages make the decisions."""
