"""Back ends compile programs and hold tensors. Nothing above this package knows the device."""

from __future__ import annotations

from briskfit.backends.protocol import Backend, DeviceInfo
from briskfit.backends.residence import holding
from briskfit.errors import ArgumentError, DeviceError

__all__ = ["describe_device", "devices", "get_backend", "holding"]


def get_backend(device: str = "cpu") -> Backend:
    """The back end of that name. It is imported on first use, since compilers are slow to load.

    "webgpu" is the best adapter. "webgpu:1" picks one by its place in `devices()`, and
    "webgpu:nvidia" by a part of its name.
    """
    if device == "cpu":
        from briskfit.backends.cpu import host_backend

        return host_backend()
    from briskfit.backends.webgpu import open_backend

    return open_backend(_adapter_choice(device))


def describe_device(device: str) -> DeviceInfo:
    """What `device` stands for on this machine. It raises what `get_backend` would."""
    if device == "cpu":
        from briskfit.backends.cpu.target import host

        return DeviceInfo("cpu", host().cpu, "processor", float64=True)
    from briskfit.backends.webgpu import adapters

    place = adapters.choose_adapter(_adapter_choice(device))
    return adapters.describe(adapters.find_adapters()[place], place)


def devices() -> list[DeviceInfo]:
    """The devices that work here: the CPU, and then any WebGPU adapters, hardware first."""
    from briskfit.backends.webgpu.adapters import find_adapters

    try:
        count = len(find_adapters())
    except DeviceError:
        count = 0
    return list(map(describe_device, ["cpu", *[f"webgpu:{place}" for place in range(count)]]))


def _adapter_choice(device: str) -> str:
    if not isinstance(device, str) or device.partition(":")[0] != "webgpu":
        raise ArgumentError(
            f'Unknown device {device!r}. Use "cpu" or "webgpu", which serves every kind of GPU; '
            "briskfit.devices() lists those that work here."
        )
    return device.partition(":")[2]
