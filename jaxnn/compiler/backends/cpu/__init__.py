"""The CPU backend. Every workaround for XLA:CPU is in this package."""
