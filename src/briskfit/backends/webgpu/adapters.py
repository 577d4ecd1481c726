"""Finds the machine's WebGPU adapters, and chooses among them."""

from __future__ import annotations

import functools
import os
from typing import Any, NamedTuple

from briskfit.backends.protocol import DeviceInfo
from briskfit.errors import DeviceError
from briskfit.extras import needs_extra

#: The optional features behind 64-bit types. Float64 functions also work on their values' bits.
WIDE_INTEGERS, WIDE_FLOATS = frozenset(["shader-int64"]), frozenset(["shader-int64", "shader-f64"])

#: Best first.
_KINDS = {
    "DiscreteGPU": "discrete GPU",
    "IntegratedGPU": "integrated GPU",
    "Unknown": "GPU",
    "CPU": "software",
}
#: Best first. OpenGL is left out: it shows the same cards again, with fewer guarantees.
_INTERFACES = ("Vulkan", "Metal", "D3D12")


class Limits(NamedTuple):
    """What a plan must keep within."""

    #: The 32-bit words in one binding, and the storage bindings in one shader.
    words: int
    bindings: int
    #: The workgroups along one axis of a dispatch.
    workgroups: int
    #: The loop iterations of one invocation, if the driver limits them.
    trips: int | None
    features: frozenset[str]


def limits_of(adapter: Any) -> Limits:
    given = adapter.limits
    size = min(given["max-storage-buffer-binding-size"], given["max-buffer-size"], 2**31 - 1)
    return Limits(
        # Within 2 GiB, even an input's bytes can be counted in a signed word.
        size // 128 * 32,
        min(given["max-storage-buffers-per-shader-stage"], 64),
        given["max-compute-workgroups-per-dimension"],
        60_000 if "llvmpipe" in adapter.info["device"] else None,
        WIDE_FLOATS & adapter.features,
    )


#: The process that first asked for adapters. A driver's threads do not survive a fork from it.
owning_process = functools.cache(os.getpid)


@functools.cache
def find_adapters() -> list[Any]:
    """Hardware comes first."""
    with needs_extra("gpu", 'device="webgpu"', DeviceError):
        import wgpu
    owning_process()
    found = [x for x in wgpu.gpu.enumerate_adapters_sync() if x.info["backend_type"] in _INTERFACES]
    if not found:
        raise DeviceError(
            'device="webgpu" found no adapter. Install your GPU\'s Vulkan, Metal or Direct3D 12 '
            'driver, or use device="cpu". On Debian, the packages libvulkan1 and '
            "mesa-vulkan-drivers also give a slow software adapter."
        )
    kinds = list(_KINDS.values())
    return sorted(
        found, key=lambda x: (kinds.index(_kind(x)), _INTERFACES.index(x.info["backend_type"]))
    )


def _kind(adapter: Any) -> str:
    return _KINDS.get(adapter.info["adapter_type"], "GPU")


def describe(adapter: Any, place: int) -> DeviceInfo:
    return DeviceInfo(
        f"webgpu:{place}" if place else "webgpu",
        f"{adapter.info['device']}, {adapter.info['backend_type']}",
        _kind(adapter),
        WIDE_FLOATS.issubset(adapter.features),
    )


def choose_adapter(choice: str) -> int:
    """The place of the best adapter that has the given number, or that text in its name."""
    known = [describe(adapter, place) for place, adapter in enumerate(find_adapters())]
    for place, info in enumerate(known):
        if choice == str(place) if choice.isdigit() else choice.lower() in info.adapter.lower():
            return place
    listed = "; ".join(f'"{info.name}" ({info.adapter})' for info in known)
    raise DeviceError(f'No adapter matches "webgpu:{choice}". The adapters here are {listed}.')
