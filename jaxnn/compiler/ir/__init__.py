"""The intermediate representation (IR): a program of one run, without calls."""
