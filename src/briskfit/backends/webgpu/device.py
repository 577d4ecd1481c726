"""An open device: its buffers, pipelines and queue, with errors that say what to do."""

from __future__ import annotations

import functools
import math
import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.backends.webgpu.adapters import Limits, owning_process
from briskfit.backends.webgpu.widths import Form
from briskfit.errors import BriskfitError, DeviceError, LimitError

#: An array is uploaded in pieces of about this many bytes, so that it is never copied whole.
_PIECE = 1 << 24
_KEPT_PIPELINES = 512


class Pipeline(NamedTuple):
    handle: Any
    layout: Any


class Device:
    def __init__(self, adapter: Any, limits: Limits) -> None:
        import wgpu

        self._wgpu = wgpu
        self._lock = threading.RLock()
        self.name, self.limits = adapter.info["device"], limits
        #: What the driver said when the device failed for good.
        self.failure: str | None = None
        #: Dispatches, submits, read-backs, uploaded bytes and compiled shaders so far.
        self.counts: Counter[str] = Counter()
        # Unless asked for more, a device has only the limits that every adapter meets.
        required = adapter.limits | {
            "max-storage-buffer-binding-size": 4 * limits.words,
            "max-storage-buffers-per-shader-stage": limits.bindings,
            "max-compute-workgroups-per-dimension": limits.workgroups,
        }
        with self.using():
            self.handle = adapter.request_device_sync(
                required_features=sorted(limits.features), required_limits=required
            )
        self.frame_alignment = max(16, adapter.limits["min-uniform-buffer-offset-alignment"]) // 4
        self.pipeline = functools.lru_cache(_KEPT_PIPELINES)(self._compile)

    @contextmanager
    def using(self) -> Iterator[None]:
        """Have the device to oneself, and turn the driver's errors into ours."""
        if os.getpid() != owning_process():
            raise DeviceError(
                "A GPU cannot be used in a process forked from one that has seen it. Start "
                'workers with multiprocessing.get_context("spawn"), or give them device="cpu".'
            )
        with self._lock:
            if self.failure is not None:
                raise self._lost()
            try:
                yield
            except BriskfitError:
                raise
            except self._wgpu.GPUOutOfMemoryError as error:
                raise self._exhausted() from error
            except (self._wgpu.GPUError, RuntimeError) as error:
                said = " ".join(str(error).split())
                if "not enough memory" in said.lower():
                    raise self._exhausted() from error
                if any(sign in said.lower() for sign in ("is lost", "was lost", "could not map")):
                    self.failure = said
                    raise self._lost() from error
                if not isinstance(error, self._wgpu.GPUError):
                    raise
                raise DeviceError(
                    f'The driver of {self.name} refused the work: {said} Use device="cpu", and '
                    "please report this."
                ) from error

    def _exhausted(self) -> LimitError:
        return LimitError(
            f"{self.name} has run out of memory. Use a smaller batch or model, close other "
            'programs that use it, or use device="cpu". The weights are those of the last step.'
        )

    def _lost(self) -> DeviceError:
        return DeviceError(
            f"The device {self.name} was lost ({self.failure}). The weights are now the last that "
            'the host had. Compile again, with device="webgpu" to reopen it or with device="cpu".'
        )

    def allocate(self, words: int, usage: str = "STORAGE|COPY_SRC|COPY_DST") -> Any:
        if words > self.limits.words and "STORAGE" in usage:
            raise LimitError(
                f"This needs an array of {words / 2**18:.0f} MiB on {self.name}, which allows "
                f"{self.limits.words / 2**18:.0f} MiB. Use a smaller batch or model, "
                'or device="cpu".'
            )
        return self.handle.create_buffer(size=4 * max(1, words), usage=usage)

    def upload(self, buffer: Any, array: Values, form: Form | None = None) -> None:
        """Write the elements in C order, as they are or in another form."""
        form = form or Form(array.dtype)
        if array.flags.c_contiguous:
            array = array.reshape(-1)
        row_bytes = math.prod(array.shape[1:]) * form.dtype.itemsize
        # Four rows of any type make whole words, which the queue needs.
        rows = 4 * max(1, _PIECE // max(1, 4 * row_bytes))
        for start in range(0, len(array) if row_bytes else 0, rows):
            if start:
                # Until the device has taken a piece, the driver holds a copy of it.
                self.submit(self.handle.create_command_encoder()).sync_wait()
            piece = form.words(array[start : start + rows])
            self.handle.queue.write_buffer(buffer, start * row_bytes, piece)
            self.counts["uploaded"] += piece.nbytes

    def submit(self, encoder: Any) -> Any:
        """Queue the commands, and return a promise of their end."""
        self.handle.queue.submit([encoder.finish()])
        self.counts["submits"] += 1
        return self.handle.queue.on_submitted_work_done_async()

    def download(self, parts: Sequence[tuple[Any, int]]) -> list[Values]:
        """The first so many words of each buffer, in one trip to the device."""
        sizes = [words for _, words in parts]
        if len(parts) > 1 and sum(sizes) > self.limits.words:
            return self.download(parts[:1]) + self.download(parts[1:])
        staging = self.allocate(sum(sizes), "MAP_READ|COPY_DST")
        encoder, starts = self.handle.create_command_encoder(), np.cumsum([0, *sizes])
        for (buffer, words), start in zip(parts, starts.tolist(), strict=False):
            if words:
                encoder.copy_buffer_to_buffer(buffer, 0, staging, 4 * start, 4 * words)
        self.handle.queue.submit([encoder.finish()])
        staging.map_sync("READ")
        everything = np.frombuffer(staging.read_mapped(), np.uint32)
        staging.destroy()
        self.counts["read-backs"] += 1
        return np.split(everything, starts[1:])[:-1]

    def _compile(self, source: str, written: tuple[bool, ...]) -> Pipeline:
        """`written` tells, for each binding after the frame, whether the shader may change it."""
        kinds: list[dict[str, Any]] = [{"type": "uniform", "has_dynamic_offset": True}]
        kinds += [{"type": "storage" if each else "read-only-storage"} for each in written]
        layout = self.handle.create_bind_group_layout(
            entries=[
                {"binding": i, "visibility": "COMPUTE", "buffer": kind}
                for i, kind in enumerate(kinds)
            ]
        )
        module = self.handle.create_shader_module(code=source)
        handle = self.handle.create_compute_pipeline(
            layout=self.handle.create_pipeline_layout(bind_group_layouts=[layout]),
            compute={"module": module, "entry_point": "main"},
        )
        self.counts["shaders"] += 1
        return Pipeline(handle, layout)

    def bind(
        self, pipeline: Pipeline, frames: Any, frame_words: int, buffers: Sequence[Any]
    ) -> Any:
        sizes = [(frames, 4 * frame_words), *[(buffer, buffer.size) for buffer in buffers]]
        return self.handle.create_bind_group(
            layout=pipeline.layout,
            entries=[
                {"binding": i, "resource": {"buffer": buffer, "offset": 0, "size": size}}
                for i, (buffer, size) in enumerate(sizes)
            ],
        )
