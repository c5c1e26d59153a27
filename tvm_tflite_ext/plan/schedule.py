"""A program as C: one function per step, and one per program that runs its steps in order."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tvm_tflite_ext.base.arithmetic import aligned
from tvm_tflite_ext.emit.objects import Kernels, Weights
from tvm_tflite_ext.ir.control import Branch, Loop, Scan
from tvm_tflite_ext.ir.primitives import Map, multiply_accumulates
from tvm_tflite_ext.ir.program import Buffer, Foreign, Function, Step
from tvm_tflite_ext.kernels import select
from tvm_tflite_ext.kernels.foreign import foreign_kernel
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language.code import Kernel
from tvm_tflite_ext.plan.aliases import Aliases, carry_in_place
from tvm_tflite_ext.plan.memory import Block, live_bytes, place

# Below about this many cycles, handing work to another thread costs more than it saves.
_PARALLEL_CYCLES = 8000


@dataclass
class Schedule:
    """`budget` is the size that the workspace should stay within; kernels may use what tensors leave of it."""

    isa: Isa
    target: Any
    kernels: Kernels
    budget: int
    foreign: Mapping[str, Any]
    weights: Weights = field(default_factory=Weights)
    step_functions: list[str] = field(default_factory=list)
    step_table: list[str] = field(default_factory=list)
    program_functions: list[str] = field(default_factory=list)
    descriptions: list[dict[str, Any]] = field(default_factory=list)
    scratch_bytes: int = 0

    def add_program(self, program: Function) -> tuple[str, int]:
        """The name of the program's function, and the size of its arena."""
        return _Plan(self, program).emit()

    def add_step(self, step: Step, kernel: Kernel, arguments: Sequence[str], scratch: int) -> int:
        number, macs = len(self.step_table), multiply_accumulates(step.primitive)
        function = (
            step.primitive if isinstance(step.primitive, Map) else step.prologue or step.epilogue
        )
        elements = max(buffer.size for buffer in (*step.operands[:1], *step.results))
        cycles = (
            macs / 2 + elements * (len(function.formula.instructions) / 2 if function else 1)
        ) / self.isa.lanes
        self.step_functions.append(
            f"STEP(step_{number}) {{ {self.kernels.name(kernel)}({', '.join([*arguments, 'scratch, first, last'])}); }}"
        )
        self.step_table.append(
            f"{{step_{number}, {kernel.tasks}, {scratch}, {int(kernel.tasks > 1 and cycles > _PARALLEL_CYCLES)}}},"
        )
        self.scratch_bytes = max(self.scratch_bytes, kernel.scratch_bytes)
        self.descriptions.append(
            {
                "kernel": type(step.primitive).__name__.lower(),
                "operators": list(step.sources),
                "macs": macs,
            }
        )
        return number


def _spares(step: Step) -> list[Buffer]:
    """Where a loop's bodies put their results before these become the carried values."""
    if isinstance(step.primitive, Loop):
        return [*step.results, step.bodies[0].outputs[0]]
    return step.results[1:] if isinstance(step.primitive, Scan) else []


class _Plan:
    def __init__(self, schedule: Schedule, program: Function) -> None:
        self._schedule, self._program, self._aliases = schedule, program, Aliases(program)
        self._outside = {buffer: f"scope->outputs[{i}]" for i, buffer in enumerate(program.outputs)}
        self._outside.update(
            {buffer: f"scope->inputs[{i}]" for i, buffer in enumerate(program.inputs)}
        )
        self._offsets: dict[Hashable, int] = {}
        self._moved = {
            s: carry_in_place(s.bodies[1]) for s in program.steps if isinstance(s.primitive, Loop)
        }

    def _lifetimes(self) -> dict[Hashable, Block]:
        blocks: dict[Hashable, Block] = {}
        for time, step in enumerate(self._program.steps):
            for root, _ in map(self._aliases.root, (*step.reads, *step.results)):
                if root.data is None and root not in self._outside:
                    blocks.setdefault(root, Block(root.bytes, time, time)).last = time
        return blocks

    def emit(self) -> tuple[str, int]:
        schedule, steps, blocks = self._schedule, self._program.steps, self._lifetimes()
        live = live_bytes(blocks.values(), len(steps))
        budget, kernels, bodies = max(schedule.budget, live.max(initial=0)), {}, {}
        for time, step in enumerate(steps):
            if step.bodies:
                bodies[step] = [schedule.add_program(body) for body in step.bodies]
                size = max(arena for _, arena in bodies[step]) + sum(
                    aligned(spare.bytes) for spare in _spares(step)
                )
            else:
                kernels[step] = self._kernel(step, int(budget - live[time]))
                size = kernels[step].scratch_bytes
            if size:
                blocks[step] = Block(size, time, time)
        self._offsets, size = place(blocks, len(steps))
        lines = []
        for is_control, run in itertools.groupby(steps, lambda step: step in bodies):
            if is_control:
                lines += [
                    line
                    for step in run
                    for line in self._control(step, [name for name, _ in bodies[step]])
                ]
                continue
            numbers = [
                schedule.add_step(
                    step,
                    kernels[step],
                    list(map(self._address, kernels.pop(step).arguments)),
                    self._offsets.get(step, 0),
                )
                for step in run
            ]
            lines.append(f"run_steps(run, scope, steps, {numbers[0]}, {numbers[-1] + 1});")
        name = f"program_{len(schedule.program_functions)}"
        schedule.program_functions.append("\n  ".join([f"PROGRAM({name}) {{", *lines]) + "\n}")
        return name, size

    def _kernel(self, step: Step, room: int) -> Kernel:
        if isinstance(step.primitive, Foreign):
            arguments = [*step.operands, *step.results]
            return foreign_kernel(
                self._schedule.foreign[step.primitive.name],
                arguments,
                self._schedule.target,
                step.sources[0],
            )
        return select.build(step, self._schedule.isa, room)

    def _address(self, buffer: Buffer) -> str:
        root, offset = self._aliases.root(buffer)
        if root.data is not None:
            return f"WEIGHTS + {self._schedule.weights.offset(root.data) + offset}"
        if root in self._outside:
            return f"(char *){self._outside[root]} + {offset}"
        return f"scope->arena + {self._offsets[root] + offset}"

    def _control(self, step: Step, names: list[str]) -> list[str]:
        operands, results = (
            list(map(self._address, buffers)) for buffers in (step.operands, step.results)
        )
        *starts, top = itertools.accumulate(
            (aligned(spare.bytes) for spare in _spares(step)), initial=self._offsets.get(step, 0)
        )
        spares = [f"scope->arena + {start}" for start in starts]

        def call(name: str, inputs: Sequence[str], outputs: Sequence[str]) -> str:
            lists = ", ".join(
                f"POINTERS({', '.join(addresses) or 0})" for addresses in (inputs, outputs)
            )
            return f"CALL({name}, {lists}, scope->arena + {top});"

        def copies(
            targets: Sequence[str], sources: Sequence[str], buffers: Sequence[Buffer]
        ) -> list[str]:
            return [
                f"COPY({a}, {b}, {buffer.bytes});"
                for a, b, buffer in zip(targets, sources, buffers, strict=True)
            ]

        if isinstance(step.primitive, Branch):
            return [
                f"if (*({operands[0]})) {call(names[0], operands[1:], results)}",
                f"else {call(names[1], operands[1:], results)}",
            ]
        if isinstance(step.primitive, Scan):
            sizes = [
                buffer.bytes // step.primitive.length
                for buffer in (step.operands[0], step.results[0])
            ]
            slices = [
                f"{address} + i * {size}"
                for address, size in zip((operands[0], results[0]), sizes, strict=True)
            ]
            return [
                *copies(results[1:], operands[1:], step.results[1:]),
                f"for (long i = 0; i < {step.primitive.length}; i++) {{",
                call(names[0], [slices[0], *results[1:]], [slices[1], *spares]),
                *copies(results[1:], spares, step.results[1:]),
                "}",
            ]
        # A condition gives its flag, then the states, which are the last of the carried values.
        *spares, flag = spares
        states = slice(len(results) + 1 - len(step.bodies[0].outputs), None)
        targets, sources = (
            [addresses[i] for i in self._moved[step]] for addresses in (results, spares)
        )
        return [
            *copies(results, operands, step.results),
            "for (;;) {",
            call(names[0], results, [flag, *spares[states]]),
            *copies(results[states], spares[states], step.results[states]),
            f"if (!*({flag})) break;",
            call(names[1], results, sources),
            *copies(targets, sources, step.bodies[1].outputs),
            "}",
        ]
