"""Keeping a model's weights out of the compiler's own memory, also those that it has to compute."""

from __future__ import annotations

import ctypes
import mmap
import weakref

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.mapping import Content, map_at
from tvm_tflite_ext.base.memory_files import LIBC

_LEAST_SPILLED_BYTES = 1 << 16
# The memory of the spilled arrays that are still in use, by its address.
_spilled: weakref.WeakValueDictionary[int, ctypes.Array[ctypes.c_char]]
_spilled = weakref.WeakValueDictionary()


def spilled(array: Array) -> Array:
    """Move a large array into a temporary file, and map that. Without room, it stays in memory."""
    if array.nbytes < _LEAST_SPILLED_BYTES:
        return array
    import tempfile  # Most models need none, and start sooner without.

    try:
        with tempfile.TemporaryFile() as file:
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            file.flush()
            # An object of the `mmap` module would keep a descriptor, and there may be thousands.
            address = map_at(None, array.nbytes, file)
    except OSError:
        return array
    memory = (ctypes.c_char * array.nbytes).from_address(address)
    _spilled[address] = memory
    arguments = ctypes.c_void_p(address), ctypes.c_size_t(array.nbytes)
    weakref.finalize(memory, LIBC.munmap, *arguments).atexit = False
    return np.frombuffer(memoryview(memory).toreadonly(), array.dtype).reshape(array.shape)


def release_spilled_pages() -> None:
    """Take the spilled arrays out of this process's resident memory, until they are read again."""
    for reference in _spilled.valuerefs():
        if (memory := reference()) is not None:
            LIBC.madvise(memory, ctypes.c_size_t(len(memory)), mmap.MADV_DONTNEED)


def release_pages(content: Content) -> None:
    """Take a mapped file out of this process's resident memory, until it is read again."""
    if isinstance(content, memoryview) and isinstance(content.obj, mmap.mmap):
        content.obj.madvise(mmap.MADV_DONTNEED)
