"""Train, stack and calibrate the members of an ensemble."""
