"""Back ends compile programs and hold tensors. Nothing above this package knows the device."""

from __future__ import annotations

from briskfit.backends.protocol import Backend, DeviceInfo
from briskfit.backends.residence import holding
from briskfit.errors import ArgumentError, DeviceError

__all__ = ["devices", "get_backend", "holding"]


def get_backend(device: str = "cpu") -> Backend:
    """The back end of that name. It is imported on first use, since compilers are slow to load.

    "webgpu" is the best adapter. "webgpu:1" picks one by its place in `devices()`, and
    "webgpu:nvidia" by a part of its name.
    """
    if device == "cpu":
        from briskfit.backends.cpu import host_backend

        return host_backend()
    if isinstance(device, str) and device.partition(":")[0] == "webgpu":
        from briskfit.backends.webgpu import open_backend

        return open_backend(device.partition(":")[2])
    raise ArgumentError(
        f'Unknown device {device!r}. Use "cpu" or "webgpu", which serves every kind of GPU; '
        "briskfit.devices() lists those that work here."
    )


def devices() -> list[DeviceInfo]:
    """The devices that work here: the CPU, and then any WebGPU adapters, hardware first."""
    from briskfit.backends.cpu.target import host
    from briskfit.backends.webgpu.adapters import describe, find_adapters

    try:
        adapters = find_adapters()
    except DeviceError:
        adapters = []
    processor = DeviceInfo("cpu", host().cpu, "processor", float64=True)
    return [processor, *[describe(adapter, place) for place, adapter in enumerate(adapters)]]
