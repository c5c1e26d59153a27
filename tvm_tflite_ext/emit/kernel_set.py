"""The kernels that a plan calls."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace

from tvm_tflite_ext.ir.program import Buffer, Foreign, Step
from tvm_tflite_ext.kernels.foreign import foreign_kernel
from tvm_tflite_ext.kernels.language import functions
from tvm_tflite_ext.kernels.language.code import Kernel
from tvm_tflite_ext.kernels.language.functions import PrimFunc, TvmTarget
from tvm_tflite_ext.kernels.schedules import Schedule, Scheduled
from tvm_tflite_ext.kernels.write import write_kernel
from tvm_tflite_ext.plan.planner import KernelCall


class KernelSet:
    """Writes the kernels of scheduled steps, and keeps them in `functions` by name.

    `foreign` has the PrimFunc for the name of each `Foreign` primitive. `on_new` is told each
    new function at once.
    """

    def __init__(
        self,
        prefix: str,
        target: TvmTarget,
        foreign: Mapping[str, PrimFunc],
        on_new: Callable[[str, PrimFunc], None] | None = None,
    ) -> None:
        self.functions: dict[str, PrimFunc] = {}
        self._prefix = prefix
        self._target = target
        self._foreign = foreign
        self._on_new = on_new
        # By all that it was written from: each kernel's first call, and the buffers of that step.
        self.written: dict[Hashable, tuple[KernelCall, list[Buffer]]] = {}

    def calls(self, scheduled: Mapping[Step, Scheduled]) -> dict[Step, KernelCall]:
        return {step: self._call(*each) for step, each in scheduled.items()}

    def _call(self, step: Step, schedule: Schedule) -> KernelCall:
        """Steps share a kernel if they and their schedules are equal. Values do not count."""
        buffers = [*step.reads, *step.results]
        pattern = tuple((buffers.index(each), each.size, each.dtype) for each in buffers)
        key = step.computation, pattern, schedule
        if key not in self.written:
            self.written[key] = self._add(self._write(step, schedule), schedule), buffers
        call, first_buffers = self.written[key]
        counterparts = dict(zip(first_buffers, buffers, strict=True))
        return call._replace(arguments=[counterparts.get(each, each) for each in call.arguments])

    def _write(self, step: Step, schedule: Schedule) -> Kernel:
        if not isinstance(step.primitive, Foreign):
            return write_kernel(step, schedule)
        function, arguments = self._foreign[step.primitive.name], [*step.operands, *step.results]
        return foreign_kernel(function, arguments, self._target, step.sources[0])

    def _add(self, kernel: Kernel, schedule: Schedule) -> KernelCall:
        name = f"{self._prefix}_kernel_{len(self.functions)}"
        function = functions.for_c(replace(kernel, body=schedule.isa.guarded(kernel.body)))
        self.functions[name] = function
        if self._on_new:
            self._on_new(name, function)
        needs = kernel.scratch_bytes, kernel.tasks, kernel.symbols, schedule.lead
        return KernelCall(name, list(kernel.arguments), *needs)
