"""The devices on which JAX computes by default."""

import jax


def get_local_devices() -> list[jax.Device]:
    """All local devices of the default platform, or the one that `jax.default_device` names."""
    default = jax.default_device.value
    return [default] if isinstance(default, jax.Device) else jax.local_devices(backend=default)


def get_default_platform() -> str:
    return get_local_devices()[0].platform
