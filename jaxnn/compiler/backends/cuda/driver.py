"""Compile a kernel with NVRTC, and launch it on XLA's stream."""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from io import StringIO
from typing import Any

import numpy as np
from jax.experimental.buffer_callback import Buffer, ExecutionContext
lazy from cuda import core
lazy from cuda.bindings import nvrtc

from jaxnn.compiler.backends.cuda.binaries import KernelError, Launcher, get_binary
from jaxnn.compiler.backends.cuda.codegen import KernelSource
from jaxnn.compiler.devices import get_default_platform, get_local_devices

NVRTC_OPTIONS: dict[str, Any] = {"std": "c++17", "ptxas_options": "--verbose"}


class DeviceRuntime:
    def find_missing_requirement(self) -> str | None:
        if not (find_spec("cuda") and find_spec("cuda.core")):
            return 'the package cuda-core. Install it with pip install "jaxnn[cuda]"'
        device = get_local_devices()[0]
        if get_default_platform() != "gpu" or "cuda" not in device.client.platform_version:
            return f"an NVIDIA GPU, but JAX's default device is {device}"
        return None

    def load_kernel(self, source: KernelSource, block_count: int) -> Launcher:
        @cache
        def get_kernel(architecture: str) -> core.Kernel:
            program = source.format_program()
            description = f"{nvrtc.nvrtcVersion()[1:]} {NVRTC_OPTIONS} {architecture} {program}"
            cubin = get_binary(description, lambda: compile_cubin(program, architecture)[0])
            return core.ObjectCode.from_cubin(cubin).get_kernel("run_trial")

        def launch_kernel(context: ExecutionContext, buffers: Sequence[Buffer]) -> None:
            device = core.Device(_get_device_ordinal(buffers[0]))
            device.set_current()
            pointers = [np.uint64(buffer.__cuda_array_interface__["data"][0]) for buffer in buffers]
            config = core.LaunchConfig(grid=block_count, block=source.block_size)
            stream = core.Stream.from_handle(context.stream)
            core.launch(stream, config, get_kernel(f"sm_{device.arch}"), *pointers)

        # Compile now, so that an error is raised here and not inside XLA.
        get_kernel(f"sm_{core.Device(get_local_devices()[0].local_hardware_id).arch}")
        return launch_kernel


def _get_device_ordinal(buffer: Buffer) -> int:
    return buffer.__dlpack_device__()[1]


def compile_cubin(program: str, architecture: str) -> tuple[bytes, str]:
    """The machine code, and the assembler's report of registers and spills. It needs no device."""
    options = core.ProgramOptions(arch=architecture, **NVRTC_OPTIONS)
    log = StringIO()
    try:
        code = core.Program(program, "c++", options).compile("cubin", logs=log).code
    except Exception as error:  # its class differs between versions of cuda-core
        raise KernelError(
            f"NVRTC could not compile the kernel for {architecture}: {error}"
        ) from error
    return bytes(code), log.getvalue()
