"""What a filter does for each output channel: it starts from the bias, and ends by rescaling."""

from collections.abc import Sequence

import numpy as np
from tvm import tirx

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir import composite
from tvm_tflite_ext.ir.formula import Formula
from tvm_tflite_ext.ir.primitives import Filter
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.isa.base import Dot, Isa, Rescaling
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.vectors import Expr, Index
from tvm_tflite_ext.kernels.lower import lower

RESCALE = Formula.trace(composite.rescale, ["int32"] * 3)
# Adding this to a float32 leaves the nearest integer in the low bits.
_ROUNDER = np.float32(1.5 * 2**23)


def padded(array: Array, axis: int, multiple: int, mode: str = "constant") -> Array:
    widths = [
        (0, -size % multiple * (which == axis % array.ndim))
        for which, size in enumerate(array.shape)
    ]
    return np.pad(array, widths, mode)  # type: ignore[call-overload]


def constant_operand(step: Step, position: int) -> Array:
    data = step.operands[position].data
    assert data is not None
    return data.reshape(-1)


def centered_weights(step: Step, layer: Filter) -> Array:
    weights = constant_operand(step, 1)
    return (
        weights
        if weights.dtype == np.float32
        else weights.astype(np.int16) - np.int16(layer.weight_zero)
    )


def input_offset(dtype: str, dot: Dot) -> int:
    """What `as_input` adds to a value."""
    return {("int8", "uint8"): 128, ("uint8", "int8"): -128}.get((dtype, dot.input_type), 0)


def as_input(vector: Expr, dot: Dot) -> Expr:
    if not input_offset(v.element_of(vector), dot):
        return v.cast(vector, dot.input_type)
    unsigned = v.bits(vector, "uint8")
    return v.bits(tirx.BitwiseXor(unsigned, v.like(unsigned, 128)), dot.input_type)


class Channels:
    """Vectors are numbered through all groups, each of which is filled up to whole vectors."""

    def __init__(
        self, code: Code, isa: Isa, step: Step, layer: Filter, groups: int, correction: Array | int
    ) -> None:
        def by_vector(array: Array) -> Array:
            return padded(array.reshape(groups, -1), 1, isa.lanes, "edge").reshape(-1)

        bias = constant_operand(step, 2)
        rows, self._apply = [by_vector((bias + correction).astype(bias.dtype))], None
        if layer.rescaled:
            multipliers, shifts = (
                by_vector(np.broadcast_to(constant_operand(step, i), bias.shape)) for i in (3, 4)
            )
            more, self._apply = _rescaling(isa, multipliers, shifts, layer.rectified)
            rows += more
        self._code, self._lanes, self._rows = code, isa.lanes, len(rows)
        self._table = code.constant(np.stack([row.reshape(-1, isa.lanes) for row in rows], 1))

    def _row(self, vector: Index, row: int) -> Expr:
        return self._code.load(self._table, (vector * self._rows + row) * self._lanes, self._lanes)

    def bias(self, vector: Index) -> Expr:
        return self._row(vector, 0)

    def finish(self, vector: Index, total: Expr) -> Expr:
        if self._apply is None:
            return total
        found = [self._row(vector, row) for row in range(1, self._rows)]
        return self._code.let(self._apply(self._code, total, found))


def _rescaling(isa: Isa, multipliers: Array, shifts: Array, rectified: bool) -> Rescaling:
    def in_float(code: Code, x: Expr, found: Sequence[Expr]) -> Expr:
        product = v.rounded_product(v.cast(x, "float32"), v.bits(found[0], "float32"))
        bounded = tirx.Min(tirx.Max(product, v.like(product, -(2.0**21))), v.like(product, 2.0**21))
        rounded = v.bits(tirx.Add(bounded, v.like(product, float(_ROUNDER))), "int32")
        return tirx.Sub(rounded, v.like(rounded, int(_ROUNDER.view(np.int32))))

    def by_meaning(code: Code, x: Expr, found: Sequence[Expr]) -> Expr:
        return lower(code, isa, RESCALE, [[x], [found[0]], [found[1]]], 1, isa.lanes)[0]

    if isa.rounds_in_float:
        return [
            np.ldexp(multipliers.astype(np.float64), shifts - 31).astype(np.float32).view(np.int32)
        ], in_float
    # A zero multiplier gives zero under any shift, and short forms prefer a negative one.
    shifts = np.where(multipliers == 0, -1, shifts).clip(-31, 31).astype(np.int32)
    return isa.rescaling(multipliers, shifts, rectified) or ([multipliers, shifts], by_meaning)
