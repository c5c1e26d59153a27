"""One step of an LSTM in float or dynamic-range arithmetic."""

from collections.abc import Sequence

from tvm_tflite_ext.convert.node import require
from tvm_tflite_ext.convert.ops.recurrent.lstm_gates import (
    CELL,
    FORGET,
    INPUT,
    OUTPUT,
    GatedCell,
    GateSum,
    clipped,
)
from tvm_tflite_ext.convert.ops.recurrent.products import project, real_weights
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir import functions
from tvm_tflite_ext.ir.formula import Element

_NORM_EPSILON = 1e-8


class FloatCell(GatedCell):
    def prepare(self, x: Value, auxiliary: Value | None) -> Value:
        weights = [gate.weights for gate in self.gates]
        sums = project(self.builder, self.node, x, weights, self.early_bias())
        if auxiliary is None:
            return sums
        weights = [gate.auxiliary for gate in self.gates if gate.auxiliary is not None]
        require(len(weights) == len(self.gates), "each gate needs weights for the auxiliary input")
        return project(self.builder, self.node, auxiliary, weights, sums)

    def step(self, prepared: Value, states: Sequence[Value]) -> list[Value]:
        builder, node = self.builder, self.node
        hidden, cell = states
        activation = scales.full_activation(node)

        def update(old: Element, kept: Element, admitted: Element, new: Element) -> Element:
            return clipped(kept * old + activation(new) * admitted, node.option("cell_clip"))

        def reveal(output: Element, current: Element) -> Element:
            return functions.logistic(output) * activation(current)

        sums = self._gate_sums(prepared, hidden)
        forget = builder.map(functions.logistic, self._finished(sums[FORGET], cell))
        if INPUT in sums:
            admit = builder.map(functions.logistic, self._finished(sums[INPUT], cell))
        else:
            admit = builder.map(lambda kept: 1 - kept, forget)
        cell = builder.map(update, cell, forget, admit, self._finished(sums[CELL], cell))
        hidden = builder.map(reveal, self._finished(sums[OUTPUT], cell), cell)
        if self.projection is not None:
            hidden = project(builder, node, hidden, [self.projection], self.projection_bias)
            hidden = builder.map(lambda e: clipped(e, node.option("proj_clip")), hidden)
        return [hidden, cell]

    def _gate_sums(self, prepared: Value, hidden: Value) -> dict[int, GateSum]:
        builder = self.builder
        matrices = [gate.recurrent for gate in self.gates]
        if all(matrix.rank != 1 for matrix in matrices):
            return self.split(project(builder, self.node, hidden, matrices, prepared))
        sums = {}
        for gate, total in self.split(prepared).values():
            if gate.recurrent.rank == 1:
                total = self._add_diagonal(total, gate.recurrent, hidden)
            else:
                total = project(builder, self.node, hidden, [gate.recurrent], total)
            sums[gate.kind] = GateSum(gate, total)
        return sums

    def _add_diagonal(self, total: Value, weights: Value, x: Value) -> Value:
        weights = real_weights(self.builder, weights)
        return self.builder.map(lambda addend, w, e: addend + w * e, total, weights, x)

    def _finished(self, gate_sum: GateSum, cell: Value) -> Value:
        """Apply the peephole and the normalization, which come before the gate's activation."""
        gate, total = gate_sum
        if gate.peephole is not None:
            total = self._add_diagonal(total, gate.peephole, cell)
        return total if gate.norm is None else self._normalized(total, gate.norm, gate.bias)

    def _normalized(self, total: Value, weights: Value, bias: Value) -> Value:
        builder, count = self.builder, total.fixed_shape[1]

        def normalize(e: Element, square_sum: Element, w: Element, offset: Element) -> Element:
            deviation = (square_sum / count + _NORM_EPSILON).call("sqrt")
            return e * (1 / deviation) * w + offset

        sums = builder.reduce("sum", total, [1])
        centered = builder.map(lambda e, row_sum: e - row_sum / count, total, sums)
        square_sums = builder.reduce("sum", builder.map(lambda e: e * e, centered), [1])
        return builder.map(normalize, centered, square_sums, weights, bias)
