"""A throwaway cluster with a real kubelet, for make demo-real and the end-to-end tests."""
