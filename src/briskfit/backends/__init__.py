"""Back ends compile programs and hold tensors. Nothing above this package knows the device."""

from __future__ import annotations

from briskfit.backends.protocol import Backend
from briskfit.errors import ArgumentError


def get_backend(device: str = "cpu") -> Backend:
    """The back end of that name. It is imported on first use, since LLVM takes time to load."""
    if device == "cpu":
        from briskfit.backends.cpu import host_backend

        return host_backend()
    raise ArgumentError(f'Unknown device {device!r}. The only device is "cpu".')
