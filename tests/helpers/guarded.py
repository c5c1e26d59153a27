"""Running a library through its C interface with an inaccessible page right beside every buffer."""

import ctypes
import mmap

import numpy as np

from tvm_tflite_ext.base import dtypes

PAGE = mmap.PAGESIZE


def fenced(size, at_end):
    """Bytes that touch an inaccessible page at their start or end."""
    inner = -(-max(size, 1) // PAGE) * PAGE
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * PAGE), np.uint8)
    memory[:] = 0xA5
    for offset in (0, PAGE + inner):
        assert (
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), PAGE, 0) == 0
        )
    start = PAGE + (inner - size) * at_end
    return memory[start : start + size]


def run_guarded(package, inputs, folder):
    """The outputs of two runs: with the guards after the buffers, and before them."""
    path = folder / f"guarded_{len(list(folder.iterdir()))}.so"
    package.save(path)
    library = ctypes.CDLL(str(path))
    for at_end in (True, False):
        sides = [
            [fenced(info.bytes, at_end) for info in infos]
            for infos in (package.inputs, package.outputs)
        ]
        for buffer, array in zip(sides[0], inputs, strict=True):
            buffer[:] = np.frombuffer(array.tobytes(), np.uint8)
        workspace = fenced(package.workspace_bytes, at_end)
        tables = [
            (ctypes.c_void_p * len(side))(*(buffer.ctypes.data for buffer in side))
            for side in sides
        ]
        assert library.model_init(ctypes.c_void_p(workspace.ctypes.data)) == 0
        assert library.model_run(*tables, ctypes.c_void_p(workspace.ctypes.data)) == 0
        assert [buffer.tobytes() for buffer in sides[0]] == [array.tobytes() for array in inputs]
        yield [
            np.frombuffer(buffer.tobytes(), dtypes.numpy_type(info.dtype)).reshape(info.shape)
            for buffer, info in zip(sides[1], package.outputs, strict=True)
        ]
