"""`plainserve wait`: waits until a model serves its present spec, or cannot."""
