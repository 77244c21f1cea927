"""Pure: kinds of GPU, by their names and by the labels of nodes."""
