"""A real control plane with a simulated kubelet, for the demo, the tests and the benchmark."""
