"""Select the backend for a program, and its schedule."""

from typing import NamedTuple

from jaxnn.compiler.backends.accelerator import AcceleratorTarget
from jaxnn.compiler.backends.base import Backend, Plan, Program, Schedule, Target, create_plan
from jaxnn.compiler.backends.cpu.backend import CpuBackend
from jaxnn.compiler.backends.cpu.target import CpuTarget
from jaxnn.compiler.backends.cuda.backend import CudaBackend
from jaxnn.compiler.backends.cuda.driver import DeviceRuntime
from jaxnn.compiler.backends.cuda.emulator import EmulatedRuntime
from jaxnn.compiler.backends.vmap import VmapBackend

BACKENDS: dict[str, Backend] = {
    backend.name: backend
    for backend in (
        CpuBackend(),
        CudaBackend("cuda", DeviceRuntime()),
        CudaBackend("cuda_emulator", EmulatedRuntime()),
        VmapBackend(),
    )
}
# What "auto" tries, in order. A backend belongs here once it has been checked and timed on its
# hardware. The last one takes every program.
AUTOMATIC_BACKENDS = "cpu", "vmap"


class Decision(NamedTuple):
    """The backend that compiles a program, and how. It holds no array, so it can be cached."""

    backend: Backend
    schedule: Schedule

    def create_plan(self, program: Program) -> Plan:
        return create_plan(program, self.schedule.layout, self.backend.get_passes(program))


def get_target(platform: str) -> Target:
    return CpuTarget() if platform == "cpu" else AcceleratorTarget(platform)


def resolve_backend(backend: str, tuned: bool) -> str:
    """The backend that the arguments of `sweep` or `fit` name."""
    if backend not in ("auto", *BACKENDS):
        raise ValueError(f"backend must be one of {['auto', *BACKENDS]}; got {backend!r}.")
    if not tuned and backend not in ("auto", "vmap"):
        raise ValueError(f'tuned=False means backend="vmap", but backend is {backend!r}.')
    return backend if tuned else "vmap"


def is_reference_backend(name: str) -> bool:
    return name != "auto" and BACKENDS[name].is_reference


def check_requirements(name: str) -> None:
    """Raise `RuntimeError` if this machine cannot run the backend `name`."""
    if name != "auto" and (missing := BACKENDS[name].find_missing_requirement()):
        raise RuntimeError(f'backend="{name}" needs {missing}.')


def select_backend(
    program: Program, run_count: int, name: str = "auto", may_fall_back: bool = False
) -> Decision:
    """The backend `name`, or for "auto" the first one that supports the program."""
    names = [name, AUTOMATIC_BACKENDS[-1]] if may_fall_back else [name]
    rejections = []
    for backend in map(BACKENDS.__getitem__, AUTOMATIC_BACKENDS if name == "auto" else names):
        if cause := backend.find_unsupported_feature(program):
            rejections.append(f"The {backend.name} backend does not support {cause}.")
            continue
        schedule = backend.select_schedule(program, run_count)
        return Decision(backend, schedule._replace(reason=" ".join([*rejections, schedule.reason])))
    raise ValueError(f'{rejections[0]} Use backend="auto" in place of backend="{name}".')
