"""Fixtures for the tests of the WebGPU back end."""

from contextlib import contextmanager

import pytest

from briskfit.backends import webgpu
from briskfit.backends.webgpu.adapters import find_adapters
from briskfit.backends.webgpu.device import Device


@pytest.fixture
def limited(gpu, monkeypatch):
    """Reopens "webgpu" with lower limits or fewer features, which its driver then enforces."""

    def reopen(**limits):
        device = Device(find_adapters()[0], gpu.device.limits._replace(**limits))
        monkeypatch.setitem(webgpu._opened, 0, webgpu.WebGpuBackend(device))
        return webgpu._opened[0]

    return reopen


@pytest.fixture
def counting(gpu):
    """`with counting() as counts` gives, on leaving, what the device did meanwhile."""

    @contextmanager
    def count():
        totals = webgpu._opened[0].device.counts
        before, found = totals.copy(), type(totals)()
        yield found
        found.update(totals - before)

    return count
