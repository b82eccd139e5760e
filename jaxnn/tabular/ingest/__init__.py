"""Read a table, and infer what its columns hold."""
