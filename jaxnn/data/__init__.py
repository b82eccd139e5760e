"""Rows of data, and the metadata that arrays carry."""
