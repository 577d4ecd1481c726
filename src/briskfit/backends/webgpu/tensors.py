"""Arrays that stay on the device, with the last copy that the host has seen."""

from __future__ import annotations

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.backends.webgpu.device import Device
from briskfit.backends.webgpu.memory import from_words, stored_type
from briskfit.backends.webgpu.widths import Form
from briskfit.errors import ShapeError


class Tensor:
    _known: Values
    #: Whether a program may have changed the device's copy since the host's was made.
    changed: bool

    def __init__(self, values: Values, device: Device) -> None:
        self.shape, self.dtype, self.device = values.shape, values.dtype, device
        self._words = values.size * stored_type(self.dtype).itemsize // 4
        with device.using():
            self.buffer = device.allocate(self._words)
        self.write(values)

    def read(self) -> Values:
        """A copy on the host. Once the device has been reported lost, it is the last one made."""
        if self.changed and self.device.failure is None:
            with self.device.using():
                (words,) = self.device.download([(self.buffer, self._words)])
                self._known, self.changed = from_words(words, self.shape, self.dtype), False
        return self._known.copy()

    def write(self, values: Values) -> None:
        if values.shape != self.shape:
            raise ShapeError(f"Expected an array of shape {self.shape}, got {values.shape}.")
        self._known, self.changed = np.array(values, self.dtype, order="C"), False
        if self.device.failure is None:
            with self.device.using():
                self.device.upload(self.buffer, self._known, Form(stored_type(self.dtype)))
