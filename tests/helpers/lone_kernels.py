"""Calling kernels by themselves, so that every tensor ends at a guard page at its actual size.

In a whole model, a tensor has the room of its bound.
"""

import subprocess
import weakref
from pathlib import Path

import numpy as np
from kernel_steps import kernel_of

from tvm_tflite_ext.base.sizes import evaluate
from tvm_tflite_ext.kernels.language import functions
from tvm_tflite_ext.targets.target import resolve
from tvm_tflite_ext.targets.toolchain import find_toolchain

CALLER = Path(__file__).with_suffix(".c")


def _words(*numbers):
    return np.array(numbers, np.int64).tobytes()


class LoneKernels:
    """They run in a program of their own, which is emulated for another 64-bit architecture."""

    def __init__(self, steps, instruction_set, folder, target="native"):
        target = resolve(target)
        self.kernels = {step: kernel_of(step, instruction_set) for step in steps}
        for_c = {f"kernel_{i}": functions.for_c(k) for i, k in enumerate(self.kernels.values())}
        functions.to_llvm(for_c, target.tvm).write_to_file(str(folder / "kernels.o"))
        names = ", ".join(for_c)
        declarations = f"typedef int Kernel(void); Kernel {names};"
        (folder / "table.c").write_text(f"{declarations} Kernel *kernels[] = {{{names}}};")
        toolchain, command = find_toolchain(target), [folder / "caller"]
        if not target.is_host:
            # zig would first build a C library, which takes over a minute.
            compiler = f"{target.architecture}-linux-gnu-gcc"
            toolchain = find_toolchain(target, compiler).for_static_programs()
            command = [f"qemu-{target.architecture}", "-cpu", "max", *command]
        toolchain.link_program(folder / "caller", [str(CALLER), "table.c", "kernels.o"], ["-lm"])
        self._caller = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        weakref.finalize(self, self._caller.communicate)

    def results(self, step, operands, values):
        """Of two runs: with the guards after the buffers, and before them."""
        kernel, (result,) = self.kernels[step], step.results
        arrays = {buffer: buffer.elements for buffer in kernel.arguments if buffer.is_constant}
        arrays.update(zip(step.operands, operands, strict=False))
        shape = [evaluate(size, values) for size in result.shape]
        tasks = evaluate(kernel.tasks, values)
        for at_end in (True, False):
            arrays[result] = np.full(shape, 99, result.dtype)
            # As two threads would share them.
            for first, last in ((tasks * 2 // 3, tasks), (0, tasks * 2 // 3)):
                if kernel.tasks != 1 or first < last:
                    numbers = [first, last, *map(values.get, kernel.symbols)]
                    written = self._call(step, arrays, numbers, at_end)
                    arrays[result] = np.frombuffer(written, result.dtype).reshape(shape)
            yield arrays[result]

    def _call(self, step, arrays, numbers, at_end):
        """The bytes of the result."""
        kernel, caller = self.kernels[step], self._caller
        contents = [arrays[buffer].tobytes() for buffer in kernel.arguments]
        contents.append(b"\xa5" * kernel.scratch_bytes)
        number = list(self.kernels).index(step)
        result = list(kernel.arguments).index(step.results[0])
        caller.stdin.write(_words(number, at_end, result, len(contents), len(numbers), *numbers))
        for content in contents:
            caller.stdin.write(_words(len(content)) + content)
        caller.stdin.flush()
        answer = caller.stdout.read(len(contents[result]) + 1)
        assert answer, f"kernel {number} crashed on {numbers}, with status {caller.wait()}"
        return answer[:-1]
