"""Calling kernels by themselves, so that every tensor ends at a guard page at its actual size.

In a whole model, a tensor has the room of its bound.
"""

import ctypes

import numpy as np
from guarded import fenced

from tvm_tflite_ext.base.sizes import evaluate
from tvm_tflite_ext.kernels import select
from tvm_tflite_ext.kernels.language import functions
from tvm_tflite_ext.targets.target import resolve
from tvm_tflite_ext.targets.toolchain import find_toolchain


def _guarded_copy(array, at_end):
    memory = fenced(array.nbytes, at_end)
    memory[:] = np.frombuffer(array.tobytes(), np.uint8)
    return memory


class LoneKernels:
    def __init__(self, steps, instruction_set, folder, target="native"):
        target = resolve(target)
        self.kernels = {step: select.build(step, instruction_set) for step in steps}
        self._names = {step: f"kernel_{number}" for number, step in enumerate(steps)}
        for_c = {self._names[step]: functions.for_c(self.kernels[step]) for step in steps}
        functions.to_llvm(for_c, target.tvm).write_to_file(str(folder / "kernels.o"))
        find_toolchain(target).link_library(folder / "kernels.so", [str(folder / "kernels.o")], [])
        self._library = ctypes.CDLL(str(folder / "kernels.so"))

    def results(self, step, operands, values):
        """Of two runs: with the guards after the buffers, and before them."""
        kernel, (result,) = self.kernels[step], step.results
        function = self._library[self._names[step]]
        arrays = {buffer: buffer.data for buffer in kernel.arguments}
        arrays.update(zip(step.operands, operands, strict=False))
        shape = [evaluate(size, values) for size in result.shape]
        arrays[result] = np.full(shape, 99, result.dtype)
        tasks = evaluate(kernel.tasks, values)
        for at_end in (True, False):
            memory = {buffer: _guarded_copy(array, at_end) for buffer, array in arrays.items()}
            # As two threads would share them.
            for first, last in ((tasks * 2 // 3, tasks), (0, tasks * 2 // 3)):
                buffers = [*map(memory.get, kernel.arguments), fenced(kernel.scratch_bytes, at_end)]
                pointers = [ctypes.c_void_p(buffer.ctypes.data) for buffer in buffers]
                if kernel.tasks != 1 or first < last:
                    function(*pointers, first, last, *map(values.get, kernel.symbols))
            yield memory[result].view(result.dtype).reshape(shape)
