"""Pure: what a model's metadata says of its size and its attention."""
