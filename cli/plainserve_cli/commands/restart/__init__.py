"""`plainserve restart`: replaces a model's pods, as an update would."""
