"""Benchmarks of jaxnn, through its public API, against other libraries and plain JAX."""
