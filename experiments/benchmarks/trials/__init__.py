"""Typical research computations that run over many seeds. None of them uses jaxnn."""
