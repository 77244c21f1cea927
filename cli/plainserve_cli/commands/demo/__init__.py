"""A throwaway local cluster with a simulated kubelet. The demo and the tests both run on it."""
