"""Learning rules: each is a pair of pure functions, `init` and `step`."""
