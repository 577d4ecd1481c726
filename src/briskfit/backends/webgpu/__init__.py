"""The WebGPU back end: programs become WGSL, and run on any GPU through `wgpu`."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.backends.webgpu.adapters import choose_adapter, find_adapters, limits_of
from briskfit.backends.webgpu.device import Device
from briskfit.backends.webgpu.executable import Executable
from briskfit.backends.webgpu.tensors import Tensor
from briskfit.graph.program import Program


@dataclass(frozen=True)
class WebGpuBackend:
    device: Device

    def tensor(self, values: Values) -> Tensor:
        return Tensor(np.asarray(values), self.device)

    def compile(
        self, program: Program, state: Sequence[Any] = (), threads: int | None = None
    ) -> Executable:
        return Executable(program, state, self.device)


_opened: dict[int, WebGpuBackend] = {}
_opening = threading.Lock()


def open_backend(choice: str) -> WebGpuBackend:
    """The one back end of the chosen adapter. A device that was lost is opened anew."""
    with _opening:
        place = choose_adapter(choice)
        if place not in _opened or _opened[place].device.failure is not None:
            adapter = find_adapters()[place]
            _opened[place] = WebGpuBackend(Device(adapter, limits_of(adapter)))
        return _opened[place]
