"""A model is a pure function of a pytree of parameters."""
