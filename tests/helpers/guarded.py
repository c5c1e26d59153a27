"""Running a library through its C interface, with an inaccessible page beside every buffer."""

import ctypes
import mmap

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.errors import ExecutionError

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


class Guarded:
    """A model on a workspace of its own, with the guards after the buffers or before them.

    An input has only its actual bytes, and an output has room for its largest shape.
    """

    def __init__(self, package, folder, at_end):
        path = folder / f"guarded_{len(list(folder.iterdir()))}.so"
        package.save(path)
        self.library = ctypes.CDLL(str(path))
        self.library.model_error.restype = ctypes.c_char_p
        self.package = package
        self.at_end = at_end
        self.workspace = fenced(package.workspace_bytes, at_end)
        assert self.library.model_init(_pointer(self.workspace)) == 0

    def run(self, inputs, signature=0):
        """The outputs at their actual shapes. A status other than 0 is an ExecutionError."""
        if isinstance(signature, str):
            signature = self.library.model_find_signature(signature.encode())
        infos = self.package.signatures[signature].outputs
        sources = [fenced(array.nbytes, self.at_end) for array in inputs]
        targets = [fenced(info.bytes, self.at_end) for info in infos]
        for buffer, array in zip(sources, inputs, strict=True):
            buffer[:] = np.frombuffer(array.tobytes(), np.uint8)
        given = [np.array(array.shape, np.int32) for array in inputs]
        told = [np.full(len(info.shape), -1, np.int32) for info in infos]

        tensors = map(_pointers, (sources, given, targets, told))
        status = self.library.model_run_signature(signature, *tensors, _pointer(self.workspace))
        assert [buffer.tobytes() for buffer in sources] == [array.tobytes() for array in inputs]
        if status:
            raise ExecutionError(self.library.model_error(status).decode())
        return [
            np.ndarray(shape.tolist(), dtypes.numpy_type(info.dtype), buffer).copy()
            for buffer, shape, info in zip(targets, told, infos, strict=True)
        ]


def run_guarded(package, inputs, folder):
    """The outputs of two runs: with the guards after the buffers, and before them."""
    for at_end in (True, False):
        yield Guarded(package, folder, at_end).run(inputs)
