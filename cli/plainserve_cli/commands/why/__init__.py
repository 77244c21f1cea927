"""plainserve why: reads a cluster, and says why a model is not serving."""
