"""plainserve demo, which breaks and heals a model on a local cluster with a simulated kubelet."""
