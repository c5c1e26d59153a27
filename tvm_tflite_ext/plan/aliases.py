"""Buffers that share memory: slices, the parts of a concatenation, and results computed in place."""

import collections
import itertools

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.ir.access import Access
from tvm_tflite_ext.ir.formula import Formula
from tvm_tflite_ext.ir.primitives import Concatenate, Map, Scatter
from tvm_tflite_ext.ir.program import Buffer, Function, Step


def _copy_of(buffer: Buffer, sources: tuple[str, ...]) -> Step:
    function = Map((buffer.size,), Formula.trace(lambda x: x, [buffer.dtype]), (Access((1,)),))
    return Step(function, [buffer], [Buffer(buffer.shape, buffer.dtype)], sources)


def carry_in_place(body: Function) -> list[int]:
    """Drop the outputs of a loop's body that can stay where its inputs are. Gives the positions of the others."""
    readers = collections.Counter(
        [*body.outputs, *(buffer for step in body.steps for buffer in step.reads)]
    )
    scatters = {step.results[0]: step for step in body.steps if isinstance(step.primitive, Scatter)}
    moved = []
    for position, (before, after) in enumerate(zip(body.inputs, body.outputs, strict=True)):
        if (
            after in scatters
            and scatters[after].operands[0] is before
            and readers[before] == readers[after] == 1
        ):
            scatters[after].results = [before]
        elif after is not before:
            moved.append(position)
    body.outputs = [body.outputs[position] for position in moved]
    return moved


class Aliases:
    """Rewrites a program so that each output is written by a step of its own, and drops the steps that are free."""

    def __init__(self, program: Function) -> None:
        self._parents: dict[Buffer, tuple[Buffer, int]] = {}
        self._written = {result for step in program.steps for result in step.results}
        self._placed: set[Buffer] = set()
        self._separate_outputs(program)
        self._join_parts(program)
        program.steps = [step for step in program.steps if not self._is_free_slice(step)]
        self._reuse_operands(program)

    def root(self, buffer: Buffer) -> tuple[Buffer, int]:
        """The buffer that holds this one, and the offset in bytes."""
        path, offset = [], 0
        while buffer in self._parents:
            path.append((buffer, offset))
            buffer, more = self._parents[buffer]
            offset += more
        self._parents.update((member, (buffer, offset - before)) for member, before in path)
        return buffer, offset

    def _claim(self, buffer: Buffer, steps: list[Step], sources: tuple[str, ...]) -> Buffer:
        """The buffer, if its writer can be told to put it anywhere, or else a copy."""
        if buffer.size and (buffer not in self._written or buffer in self._placed):
            steps.append(_copy_of(buffer, sources))
            buffer = steps[-1].results[0]
        self._placed.add(buffer)
        return buffer

    def _separate_outputs(self, program: Function) -> None:
        program.outputs = [
            self._claim(output, program.steps, ("output",)) for output in program.outputs
        ]

    def _join_parts(self, program: Function) -> None:
        steps: list[Step] = []
        for step in program.steps:
            if not isinstance(step.primitive, Concatenate) or step.primitive.rows > 1:
                steps.append(step)
                continue
            starts = itertools.accumulate((operand.bytes for operand in step.operands), initial=0)
            for operand, start in zip(step.operands, starts, strict=False):
                self._parents[self._claim(operand, steps, step.sources)] = step.results[0], start
        program.steps = steps

    def _is_free_slice(self, step: Step) -> bool:
        function = step.primitive
        if not isinstance(function, Map) or not function.formula.is_copy or len(step.operands) != 1:
            return False
        (access,), (result,) = function.accesses, step.results
        if result in self._placed or not access.is_dense(function.shape):
            return False
        self._parents[result] = step.operands[0], access.offset * dtypes.item_size(result.dtype)
        return True

    def _reuse_operands(self, program: Function) -> None:
        last_read = {self.root(buffer)[0]: step for step in program.steps for buffer in step.reads}
        outputs = set(program.outputs)
        for step in program.steps:
            function = step.primitive if isinstance(step.primitive, Map) else step.epilogue
            if function is None or (result := step.results[0]) in self._placed:
                continue
            reads = list(
                zip(step.extras, function.accesses[1:], strict=True)
                if step.epilogue
                else zip(step.operands, function.accesses, strict=True)
            )
            for operand, access in reads:
                root = self.root(operand)[0]
                is_spent = last_read[root] is step and root in self._written and root not in outputs
                is_only_use = sum(self.root(other)[0] is root for other in step.reads) == 1
                if (
                    is_spent
                    and is_only_use
                    and root.bytes == operand.bytes == result.bytes
                    and access.is_identity(function.shape, operand.size)
                ):
                    self._parents[result] = root, 0
                    last_read[root] = last_read.get(result, step)
                    break
