"""Pure: a model, an engine's flags and a GPU in; the memory, a verdict and changes out."""
