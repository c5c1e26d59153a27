"""One step of an LSTM with int8 weights and activations, and int16 gates and cell state.

A gate's sum has 12 fraction bits when it enters its activation, and its result has 15.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tvm_tflite_ext.base.errors import InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.convert.ops.recurrent.lstm_gates import (
    CELL,
    FORGET,
    INPUT,
    OUTPUT,
    Gate,
    GatedCell,
    GateSum,
    clipped,
)
from tvm_tflite_ext.convert.ops.recurrent.products import project_integers
from tvm_tflite_ext.convert.quant import fixed_math, scales
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.composite import rescale, rounding_shift, saturate
from tvm_tflite_ext.ir.formula import Element, where

_SUM_BITS, _GATE_BITS = 12, 15
_LARGEST_SHORT, _LARGEST_BYTE = 32767, 127
# The intermediates give the scale of each gate's sum, and then of the unprojected hidden state.
_INTERMEDIATES, _HIDDEN_INTERMEDIATE = 5, 4
# Normalization takes its mean with this many more bits.
_MEAN_BITS = 10


@dataclass(frozen=True)
class IntegerCell(GatedCell):
    def __post_init__(self) -> None:
        if len(self.node.intermediates) != _INTERMEDIATES:
            raise UnsupportedModelError(
                "only the integer form with 16-bit gates and five intermediates is supported"
            )

    def prepare(self, x: Value, auxiliary: Value | None) -> Value:
        source = scales.affine(self.node.input(0))
        sums = self._products(x, source, [gate.weights for gate in self.gates], self.early_bias())
        return self.builder.map(lambda e: saturate(e, "int16"), sums)

    def step(self, prepared: Value, states: Sequence[Value]) -> list[Value]:
        builder = self.builder
        hidden, cell = states
        matrices = [gate.recurrent for gate in self.gates]
        products = self._products(hidden, scales.affine(self.hidden_state), matrices, None)
        joined = builder.map(lambda a, b: _short(a.astype("int32") + b), prepared, products)
        sums = self.split(joined)
        forget = builder.map(fixed_math.logistic16, self._finished(sums[FORGET], cell))
        if INPUT in sums:
            admit = builder.map(fixed_math.logistic16, self._finished(sums[INPUT], cell))
        else:
            admit = builder.map(lambda kept: _LARGEST_SHORT - kept, forget)
        cell = builder.map(self._update, cell, forget, admit, self._finished(sums[CELL], cell))
        hidden = builder.map(self._reveal, self._finished(sums[OUTPUT], cell), cell)
        if self.projection is not None:
            hidden = self._projected(hidden, self.projection)
        return [hidden, cell]

    def _sum_scale(self, gate: Gate) -> np.float32:
        if gate.norm is None:
            return np.float32(2**-_SUM_BITS)
        return scales.affine(self.node.intermediates[gate.kind]).scale

    def _cell_exponent(self) -> int:
        exponent = scales.power_of_two(scales.affine(self.cell_state).scale)
        if exponent is None or not -15 <= exponent <= -9:
            raise InvalidModelError(
                "its cell state's scale must be a power of two from 2**-15 to 2**-9"
            )
        return exponent

    def _unprojected(self) -> scales.Affine:
        """The hidden state before its projection. With one, LiteRT negates the zero point."""
        declared = scales.affine(self.node.intermediates[_HIDDEN_INTERMEDIATE])
        zero = declared.zero if self.projection is None else -declared.zero
        return scales.Affine(declared.scale, zero, "int8")

    def _products(
        self, x: Value, source: scales.Affine, matrices: Sequence[Value], bias: Value | None
    ) -> Value:
        sum_scales = [self._sum_scale(gate) for gate in self.gates]
        return project_integers(self.builder, x, source, matrices, bias, sum_scales)

    def _update(self, old: Element, kept: Element, admitted: Element, new: Element) -> Element:
        steps = self.node.option("cell_clip") / scales.affine(self.cell_state).scale
        limit = int(min(steps, _LARGEST_SHORT))
        candidate = fixed_math.tanh16(new, _GATE_BITS - _SUM_BITS)
        added = rounding_shift(admitted * candidate, 2 * _GATE_BITS + self._cell_exponent())
        remembered = rounding_shift(kept * old.astype("int32"), _GATE_BITS)
        return saturate(clipped(remembered + added, limit), "int16")

    def _reveal(self, output: Element, cell: Element) -> Element:
        result = self._unprojected()
        squashed = fixed_math.tanh16(cell.astype("int32"), _GATE_BITS + self._cell_exponent())
        real = np.float32(2.0 ** (-2 * _GATE_BITS) / float(result.scale))
        return result.store(scales.scale_by(fixed_math.logistic16(output) * squashed, real))

    def _projected(self, hidden: Value, weights: Value) -> Value:
        source, result = self._unprojected(), scales.affine(self.hidden_state)
        bias = self.projection_bias
        sums = project_integers(self.builder, hidden, source, [weights], bias, [result.scale])
        steps = self.node.option("proj_clip") / scales.affine(self.node.output).scale
        limit = int(min(steps, _LARGEST_BYTE))
        return self.builder.map(lambda total: clipped(result.store(total), limit), sums)

    def _finished(self, gate_sum: GateSum, cell: Value) -> Value:
        """Apply the peephole and the normalization, which come before the gate's activation."""
        gate, total = gate_sum
        if gate.peephole is not None:
            product_scale = 2.0 ** self._cell_exponent() * float(scales.affine(gate.peephole).scale)
            real = np.float32(product_scale / float(self._sum_scale(gate)))

            def peep(addend: Element, weight: Element, state: Element) -> Element:
                product = weight.astype("int32") * state.astype("int32")
                return _short(addend + scales.scale_by(product, real))

            total = self.builder.map(peep, total, gate.peephole, cell)
        return total if gate.norm is None else self._normalized(total, gate.norm, gate.bias)

    def _normalized(self, total: Value, weights: Value, bias: Value) -> Value:
        builder, count = self.builder, total.fixed_shape[1]
        scale = scales.affine(weights).scale
        multiplier, shift = scales.multiplier(scale)
        unit = 1 << _MEAN_BITS
        least_variance = max(1, int(np.float32(10000) * scale))

        def variance_of(square_sum: Element, mean: Element) -> Element:
            return ((square_sum * (unit**2 // count) - mean * mean) / unit**2).astype("int32")

        def inverse_deviation(variance: Element) -> Sequence[Element]:
            """Give 1 / sqrt(variance) as a multiplier and a shift."""
            return fixed_math.inverse_root(where(variance < 1, least_variance, variance))

        def normalize(
            e: Element, mean: Element, factor: Element, bits: Element, w: Element, offset: Element
        ) -> Element:
            standardized = rescale(e * unit - mean.astype("int32"), factor, bits)
            weighted = rounding_shift(standardized * w.astype("int32") + offset, _MEAN_BITS)
            return _short(rescale(weighted, multiplier, shift + _SUM_BITS))

        sums = builder.reduce("sum", builder.map(lambda e: e.astype("int64"), total), [1])
        squares = builder.map(lambda e: (e * e).astype("int64"), total)
        square_sums = builder.reduce("sum", squares, [1])
        means = builder.map(lambda row_sum: row_sum * unit / count, sums)
        variances = builder.map(variance_of, square_sums, means)
        factors = builder.map(lambda variance: inverse_deviation(variance)[0], variances)
        shifts = builder.map(lambda variance: inverse_deviation(variance)[1], variances)
        return builder.map(normalize, total, means, factors, shifts, weights, bias)


def _short(x: Element) -> Element:
    return x.clamp(-_LARGEST_SHORT - 1, _LARGEST_SHORT)
