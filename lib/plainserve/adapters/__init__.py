"""Pure adapters from the status of other operators to the common status."""
