"""plainserve fit: says whether a model fits its GPUs, from a few kilobytes of its metadata."""
