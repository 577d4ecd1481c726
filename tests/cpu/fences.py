"""Guard pages: generated code that strays outside a buffer crashes at once."""

import ctypes
import mmap
import sys
import types

import numpy as np
import pytest

from briskfit.backends.cpu import executable, layouts, tensors


def fenced(size, slack=0, alignment=1, at_end=True):
    """Bytes that touch a page which cannot be read or written, on one side or the other."""
    page = mmap.PAGESIZE
    pages = -(-(size + slack + alignment) // page)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * page), np.uint8)
    for edge in (0, (pages + 1) * page):
        address = ctypes.c_void_p(memory.ctypes.data + edge)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = ((pages + 1) * page - size - slack) // alignment * alignment if at_end else page
    # All ones is a NaN, which shows up any use of memory that was never written.
    memory[start : start + size + slack] = 255
    return memory[start : start + size]


def install_fences(monkeypatch, at_end):
    """Fences arenas, tensors and outputs, and returns a function that fences a copy of an array."""
    if sys.platform == "win32":
        pytest.skip("needs mprotect")

    def allocate(size):
        return fenced(size, layouts.SLACK, layouts.ALIGNMENT, at_end)

    def empty(shape, dtype):
        return fenced(np.empty(shape, dtype).nbytes, at_end=at_end).view(dtype).reshape(shape)

    def copy(array):
        result = empty(array.shape, array.dtype)
        result[...] = array
        return result

    monkeypatch.setattr(tensors, "allocate", allocate)
    monkeypatch.setattr(executable, "allocate", allocate)
    monkeypatch.setattr(executable, "np", types.SimpleNamespace(**vars(np) | {"empty": empty}))
    return copy
