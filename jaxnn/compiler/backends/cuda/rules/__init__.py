"""JAX's primitives, each as a function from a result's indices to an expression."""
