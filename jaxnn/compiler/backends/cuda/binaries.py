"""Compiled kernels, cached in this process and in JAX's persistent cache directory."""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import jax
from jax.experimental.buffer_callback import Buffer, ExecutionContext

from jaxnn.compiler.cache import get_or_create
from jaxnn.compiler.constants import compute_digest

CHECKSUM_BYTES = 32  # before each binary, so that a corrupt one is compiled again

# Runs a kernel on its arguments.
type Launcher = Callable[[ExecutionContext, Sequence[Buffer]], None]


class KernelError(RuntimeError):
    """A kernel could not be compiled or launched."""


def get_binary(description: str, compile_binary: Callable[[], bytes]) -> bytes:
    """`description` holds the source, the compiler's version and its options."""
    name = f"jaxnn-kernel-{compute_digest(description)}-cache"

    def read_or_compile() -> bytes:
        if not (directory := jax.config.values["jax_compilation_cache_dir"]):
            return compile_binary()
        with suppress(OSError):
            content = Path(directory, name).read_bytes()
            if content[:CHECKSUM_BYTES] == sha256(binary := content[CHECKSUM_BYTES:]).digest():
                return binary
        binary = compile_binary()
        with suppress(OSError):  # the cache is optional
            Path(directory).mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=directory, suffix="-cache", delete=False) as file:
                file.write(sha256(binary).digest() + binary)
            os.replace(file.name, Path(directory, name))
        return binary

    return get_or_create(name, read_or_compile)
