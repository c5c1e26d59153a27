"""Running a library through its C interface, with an inaccessible page beside every buffer."""

import ctypes
import mmap

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ceil_div

PAGE = mmap.PAGESIZE


def _pointer(array):
    return ctypes.c_void_p(array.ctypes.data)


def _pointers(arrays):
    return (ctypes.c_void_p * len(arrays))(*map(_pointer, arrays))


def fenced(size, at_end):
    """Bytes that touch an inaccessible page at their start or end."""
    inner = ceil_div(max(size, 1), PAGE) * PAGE
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * PAGE), np.uint8)
    memory[:] = 0xA5
    for offset in (0, PAGE + inner):
        assert ctypes.CDLL(None).mprotect(_pointer(memory[offset:]), PAGE, 0) == 0
    start = PAGE + inner - size if at_end else PAGE
    return memory[start : start + size]


def run_guarded(package, inputs, folder):
    """The outputs of two runs: with the guards after the buffers, and before them."""
    path = folder / f"guarded_{len(list(folder.iterdir()))}.so"
    package.save(path)
    library = ctypes.CDLL(str(path))
    for at_end in (True, False):
        sources = [fenced(info.bytes, at_end) for info in package.inputs]
        targets = [fenced(info.bytes, at_end) for info in package.outputs]
        workspace = fenced(package.workspace_bytes, at_end)
        for buffer, array in zip(sources, inputs, strict=True):
            buffer[:] = np.frombuffer(array.tobytes(), np.uint8)
        assert library.model_init(_pointer(workspace)) == 0
        assert library.model_run(_pointers(sources), _pointers(targets), _pointer(workspace)) == 0
        assert [buffer.tobytes() for buffer in sources] == [array.tobytes() for array in inputs]
        yield [
            np.frombuffer(buffer.tobytes(), dtypes.numpy_type(info.dtype)).reshape(info.shape)
            for buffer, info in zip(targets, package.outputs, strict=True)
        ]
