"""One step of an LSTM, in float or dynamic-range arithmetic and in integers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, constant, require
from tvm_tflite_ext.convert.ops.recurrent.rnn import project, stacked
from tvm_tflite_ext.convert.quant import fixed_math, scales
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir import functions
from tvm_tflite_ext.ir.composite import rescale, rounding_shift, saturate
from tvm_tflite_ext.ir.formula import Element, where

INPUT, FORGET, CELL, OUTPUT = range(4)


@dataclass(frozen=True)
class Gate:
    kind: int
    weights: Value
    recurrent: Value
    bias: Value
    peephole: Value | None
    norm: Value | None


@dataclass(frozen=True)
class Cell:
    """`gates` lacks the input gate where that is coupled to the forget gate."""

    builder: Builder
    node: Node
    gates: Sequence[Gate]
    projection: Value | None
    projection_bias: Value | None
    hidden_state: Value
    cell_state: Value

    def _split(self, joined: Value) -> dict[int, tuple[Gate, Value]]:
        parts = self.builder.split(joined, 1, [gate.weights.shape[0] for gate in self.gates])
        return {gate.kind: (gate, part) for gate, part in zip(self.gates, parts, strict=True)}

    def _early_bias(self) -> Value | None:
        """With layer normalization the bias is added after it instead."""
        return (
            None
            if self.gates[0].norm is not None
            else self.builder.concatenate([gate.bias for gate in self.gates], 0)
        )


class FloatCell(Cell):
    def prepare(self, x: Value) -> Value:
        return project(
            self.builder, self.node, x, [gate.weights for gate in self.gates], self._early_bias()
        )

    def step(self, values: Sequence[Value]) -> list[Value]:
        builder, node, (from_input, hidden, cell) = self.builder, self.node, values
        sums = self._split(
            project(builder, node, hidden, [gate.recurrent for gate in self.gates], from_input)
        )
        activation = scales.full_activation(node)
        forget = builder.map(functions.logistic, self._gate(*sums[FORGET], cell))
        admit = (
            builder.map(functions.logistic, self._gate(*sums[INPUT], cell))
            if INPUT in sums
            else builder.map(lambda f: 1 - f, forget)
        )
        cell = builder.map(
            lambda c, f, i, g: _clipped(f * c + activation(g) * i, node.option("cell_clip")),
            cell,
            forget,
            admit,
            self._gate(*sums[CELL], cell),
        )
        hidden = builder.map(
            lambda o, c: functions.logistic(o) * activation(c),
            self._gate(*sums[OUTPUT], cell),
            cell,
        )
        if self.projection is not None:
            hidden = project(builder, node, hidden, [self.projection], self.projection_bias)
            hidden = builder.map(lambda e: _clipped(e, node.option("proj_clip")), hidden)
        return [hidden, hidden, cell]

    def _gate(self, gate: Gate, total: Value, cell: Value) -> Value:
        builder, count = self.builder, total.shape[1]
        if (peephole := gate.peephole) is not None:
            if peephole.dtype != "float32":
                peephole = builder.constant(
                    constant(peephole).view(np.int8) * scales.affine(peephole).scale, "float32"
                )
            total = builder.map(lambda s, w, c: s + w * c, total, peephole, cell)
        if gate.norm is None:
            return total
        centered = builder.map(lambda e, s: e - s / count, total, builder.reduce("sum", total, [1]))
        squares = builder.reduce("sum", builder.map(lambda e: e * e, centered), [1])
        return builder.map(
            lambda e, s, w, b: e * (1 / (s / count + 1e-8).call("sqrt")) * w + b,
            centered,
            squares,
            gate.norm,
            gate.bias,
        )


def _clipped(x: Element, limit: float) -> Element:
    return x.clamp(-limit, limit) if limit > 0 else x


def _short(x: Element) -> Element:
    return x.clamp(-32768, 32767)


class IntegerCell(Cell):
    """int8 weights and activations, with int16 gates and cell state."""

    def _gate_scale(self, gate: Gate) -> np.float32:
        return (
            np.float32(2**-12)
            if gate.norm is None
            else scales.affine(self.node.intermediates[gate.kind]).scale
        )

    def _cell_exponent(self) -> int:
        exponent = scales.power_of_two(scales.affine(self.cell_state).scale)
        require(
            exponent is not None and -15 <= exponent <= -9,
            "its cell state's scale must be a power of two from 2**-15 to 2**-9",
        )
        return exponent or 0

    def _products(
        self, x: Value, source: scales.Affine, matrices: Sequence[Value], bias: Value | None
    ) -> Value:
        layer, joined = stacked(self.builder, x, matrices)
        require(
            joined.dtype == "int8" and (bias is None or bias.dtype == "int32"),
            "it needs int8 weights and int32 biases",
        )
        real = [
            scales.affine(w).scale * source.scale / self._gate_scale(g)
            for w, g in zip(matrices, self.gates, strict=True)
        ]
        sums = layer.accumulate(
            self.builder, x, joined, bias, (source.zero, 0), np.repeat(real, matrices[0].shape[0])
        )
        return self.builder.reshape(sums, (*x.shape[:-1], -1))

    def prepare(self, x: Value) -> Value:
        sums = self._products(
            x,
            scales.affine(self.node.input(0)),
            [gate.weights for gate in self.gates],
            self._early_bias(),
        )
        return self.builder.map(lambda e: saturate(e, "int16"), sums)

    def step(self, values: Sequence[Value]) -> list[Value]:
        builder, (from_input, hidden, cell), exponent = self.builder, values, self._cell_exponent()
        products = self._products(
            hidden, scales.affine(self.hidden_state), [gate.recurrent for gate in self.gates], None
        )
        sums = self._split(
            builder.map(lambda a, b: _short(a.astype("int32") + b), from_input, products)
        )
        forget = builder.map(fixed_math.logistic16, self._gate(*sums[FORGET], cell))
        admit = (
            builder.map(fixed_math.logistic16, self._gate(*sums[INPUT], cell))
            if INPUT in sums
            else builder.map(lambda f: 32767 - f, forget)
        )
        limit = int(
            min(self.node.option("cell_clip") / scales.affine(self.cell_state).scale, 32767)
        )

        def update(c: Element, f: Element, i: Element, g: Element) -> Element:
            added = rounding_shift(i * fixed_math.tanh16(g, 3), 30 + exponent)
            return saturate(
                _clipped(rounding_shift(f * c.astype("int32"), 15) + added, limit), "int16"
            )

        cell = builder.map(update, cell, forget, admit, self._gate(*sums[CELL], cell))
        inner = scales.affine(self.node.intermediates[4])._replace(dtype="int8")
        inner = inner if self.projection is None else inner._replace(zero=-inner.zero)

        def emit(o: Element, c: Element) -> Element:
            product = fixed_math.logistic16(o) * fixed_math.tanh16(c.astype("int32"), 15 + exponent)
            return inner.store(scales.scale_by(product, np.float32(2.0**-30 / float(inner.scale))))

        hidden = builder.map(emit, self._gate(*sums[OUTPUT], cell), cell)
        hidden = (
            hidden if self.projection is None else self._project(hidden, self.projection, inner)
        )
        return [hidden, hidden, cell]

    def _project(self, hidden: Value, weights: Value, inner: scales.Affine) -> Value:
        result, (layer, joined) = (
            scales.affine(self.hidden_state),
            stacked(self.builder, hidden, [weights]),
        )
        real = np.full(layer.filters, scales.affine(weights).scale * inner.scale / result.scale)
        sums = layer.accumulate(
            self.builder, hidden, joined, self.projection_bias, (inner.zero, 0), real
        )
        limit = int(min(self.node.option("proj_clip") / scales.affine(self.node.output).scale, 127))
        return self.builder.reshape(
            self.builder.map(lambda e: _clipped(result.store(e), limit), sums), (layer.batch, -1)
        )

    def _gate(self, gate: Gate, total: Value, cell: Value) -> Value:
        if gate.peephole is not None:
            real = np.float32(
                2.0 ** self._cell_exponent()
                * float(scales.affine(gate.peephole).scale)
                / float(self._gate_scale(gate))
            )
            total = self.builder.map(
                lambda s, w, c: _short(
                    s + scales.scale_by(w.astype("int32") * c.astype("int32"), real)
                ),
                total,
                gate.peephole,
                cell,
            )
        return total if gate.norm is None else self._normalized(total, gate.norm, gate.bias)

    def _normalized(self, total: Value, weights: Value, bias: Value) -> Value:
        builder, count, scale = self.builder, total.shape[1], scales.affine(weights).scale
        sums = builder.reduce("sum", builder.map(lambda e: e.astype("int64"), total), [1])
        squares = builder.reduce("sum", builder.map(lambda e: (e * e).astype("int64"), total), [1])
        mean = builder.map(lambda s: s * 1024 / count, sums)
        variance = builder.map(
            lambda s, m: ((s * (2**20 // count) - m * m) / 2**20).astype("int32"), squares, mean
        )
        guard = max(1, int(np.float32(10000) * scale))
        root = [
            builder.map(lambda v: fixed_math.inverse_root(where(v < 1, guard, v))[which], variance)
            for which in (0, 1)
        ]
        multiplier, shift = scales.multiplier(scale)

        def normalize(
            e: Element, m: Element, factor: Element, bits: Element, w: Element, b: Element
        ) -> Element:
            weighted = rescale(e * 1024 - m.astype("int32"), factor, bits) * w.astype("int32") + b
            return _short(rescale(rounding_shift(weighted, 10), multiplier, shift + 12))

        return builder.map(normalize, total, mean, *root, weights, bias)
