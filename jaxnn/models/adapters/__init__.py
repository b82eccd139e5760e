"""Models for the modules of Flax and Equinox. Each file imports its library."""
