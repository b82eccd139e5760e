"""Turn columns into the inputs and targets of a network."""
