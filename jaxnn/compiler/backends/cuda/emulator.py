"""Compile a kernel with the host's C++ compiler, and run it on host threads."""

import ctypes
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jax.experimental.buffer_callback import Buffer, ExecutionContext

from jaxnn.compiler.backends.cuda.binaries import KernelError, Launcher, get_binary
from jaxnn.compiler.backends.cuda.codegen import KernelSource
from jaxnn.compiler.devices import get_default_platform

# Without contraction, the results are the same on every processor.
COMPILER_FLAGS = "-std=c++17", "-O1", "-ffp-contract=off", "-pthread", "-w"


def find_host_compiler() -> str | None:
    return shutil.which(os.environ.get("CXX", "c++"))


class EmulatedRuntime:
    def find_missing_requirement(self) -> str | None:
        if not find_host_compiler():
            return "a C++ compiler. Install one as c++, or name it in the environment variable CXX"
        if get_default_platform() != "cpu":
            return 'the CPU as default device. Call it under jax.default_device("cpu")'
        return None

    def load_kernel(self, source: KernelSource, block_count: int) -> Launcher:
        program, flags = source.format_program(is_emulated=True), ["-shared", "-fPIC"]
        version = subprocess.check_output([str(find_host_compiler()), "--version"])
        description = f"{version!r} {platform.platform()} {COMPILER_FLAGS} {program}"
        binary = get_binary(description, lambda: compile_for_host(program, flags))
        with tempfile.TemporaryDirectory() as directory:
            (path := Path(directory, "kernel.so")).write_bytes(binary)
            library = ctypes.CDLL(str(path))

        def launch_kernel(context: ExecutionContext, buffers: Sequence[Buffer]) -> None:
            pointers = [np.asarray(buffer).ctypes.data for buffer in buffers]
            arguments = (ctypes.c_void_p * len(pointers))(*pointers)
            # One slot more than there are runs, which must exit at once.
            run_count = int(np.asarray(buffers[0])) + 1
            library.launch(arguments, min(run_count, block_count * source.runs_per_block))

        return launch_kernel


def compile_for_host(program: str, flags: Sequence[str]) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "kernel")
        command = [
            find_host_compiler() or "c++",
            *COMPILER_FLAGS,
            *flags,
            "-x",
            "c++",
            "-",
            "-o",
            str(output),
        ]
        result = subprocess.run(command, input=program, capture_output=True, encoding="utf-8")
        if result.returncode:
            raise KernelError(f"{command[0]} could not compile the kernel:\n{result.stderr[:4000]}")
        return output.read_bytes()
