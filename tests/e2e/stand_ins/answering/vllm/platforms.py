"""A trial looks at this before it asks the parser."""

current_platform = None
