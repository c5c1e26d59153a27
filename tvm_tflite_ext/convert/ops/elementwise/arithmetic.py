"""Elementwise operators of two or more operands, apart from division."""

import functools
import itertools
import operator
from collections.abc import Callable

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require_same_type
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part, part
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.quant.scales import Affine, Bounds
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.standard import elementwise
from tvm_tflite_ext.convert.standard.table import Standard
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.composite import rounding_shift
from tvm_tflite_ext.ir.evaluate import evaluate, every_value
from tvm_tflite_ext.ir.formula import Element, where

Binary = Callable[[Element, Element], Element]
NUMBERS = (*dtypes.FLOATS, *dtypes.INTEGERS)


def _plain(builder: Builder, node: Node, operation: Standard) -> Value:
    result = operation(builder, *node.inputs)
    return elementwise.clamp_finite(builder, result, scales.activation_bounds(node))


def _is_plain(value: Value) -> bool:
    return value.dtype not in dtypes.BYTES and not scales.is_quantized(value)


@builtin("ADD", "SUB", inputs=2, types=(*NUMBERS, "complex64"))
@each_part
def add(builder: Builder, node: Node) -> Value:
    a, b = node.inputs
    require_same_type(a, b)
    combine = operator.add if node.name == "ADD" else operator.sub
    if _is_plain(a):
        return _plain(
            builder, node, elementwise.add if node.name == "ADD" else elementwise.subtract
        )
    require_same_type(a, node.output)
    first, second, result = scales.affine(a), scales.affine(b), scales.affine(node.output)
    bounds = scales.activation_bounds(node)
    exponents = [
        e
        for tensor in (first, second, result)
        if (e := scales.power_of_two(tensor.scale)) is not None
    ]
    if a.dtype == "int16" and node.option("pot_scale_int16") and len(exponents) == 3:
        shifts = [min(max(exponents[2] - exponent, 0), 16) for exponent in exponents[:2]]
        return builder.map(
            lambda x, y: result.store(
                combine(
                    rounding_shift(first.center(x), shifts[0]),
                    rounding_shift(second.center(y), shifts[1]),
                ),
                bounds,
            ),
            a,
            b,
        )
    headroom = 15 if a.dtype == "int16" else 20
    common = 2 * float(max(first.scale, second.scale))

    def exact(x: Element, y: Element) -> Element:
        total = combine(_aligned(x, first, common, headroom), _aligned(y, second, common, headroom))
        return scales.scale_by(total, common / (2**headroom * float(result.scale)))

    gains = [
        float(first.scale) / float(result.scale),
        combine(0, float(second.scale) / float(result.scale)),
    ]
    function = exact if a.dtype == "int16" else _linear_form(exact, gains, result, bounds) or exact
    return builder.map(lambda x, y: result.store(function(x, y), bounds), a, b)


def _aligned(x: Element, tensor: Affine, common: float, headroom: int) -> Element:
    return scales.scale_by(tensor.center(x) << headroom, float(tensor.scale) / common)


def _linear_form(
    exact: Binary, gains: list[float], result: Affine, bounds: Bounds
) -> Binary | None:
    """(m x + n y + c) >> s, if some such form equals the three rescalings of `exact` on all 65,536 pairs."""
    values = every_value(result.dtype)
    unclamped = evaluate(exact, values[:, None], values).astype(np.int64)
    low, high = (bound - result.zero for bound in result.stored_bounds(bounds))
    wanted = unclamped.clip(low, high)
    shift = 31 - int(np.abs(unclamped).max() + 2).bit_length()
    wide = values.astype(np.int64)
    if shift < 8 or low == high:
        return None
    for first, second in sorted(
        itertools.product(range(-2, 3), repeat=2), key=lambda nudge: np.abs(nudge).sum()
    ):
        m, n = round(gains[0] * 2**shift) + first, round(gains[1] * 2**shift) + second
        # Each pair needs c within one step above this, unless its result saturates on that side.
        floors = (wanted << shift) - (m * wide[:, None] + n * wide)
        least = int(floors[wanted > low].max(initial=-(2**62)))
        if (wanted > low).any() and least < floors[wanted < high].min(initial=least) + (1 << shift):
            return lambda x, y: (x.astype("int32") * m + y.astype("int32") * n + least) >> shift
    return None


@builtin("MUL", inputs=2, types=(*NUMBERS, "complex64"))
def multiply(builder: Builder, node: Node) -> Value:
    a, b = node.inputs
    require_same_type(a, b)
    if a.is_complex:
        parts = [part(builder, value, which) for value in (a, b) for which in (0, 1)]
        real = builder.map(lambda p, q, r, s: p * r - q * s, *parts)
        return builder.stack(
            [real, builder.map(lambda p, q, r, s: p * s + q * r, *parts)], real.rank
        )
    if _is_plain(a):
        return _plain(builder, node, elementwise.multiply)
    first, second, result = scales.affine(a), scales.affine(b), scales.affine(node.output)
    if a.dtype == "int16" and result.dtype != "int16":
        # The gate product of LiteRT's first LSTM cell, whose scales are fixed.
        narrow = lambda x, y: rounding_shift(
            (first.center(x) * second.center(y) + (1 << 14)) >> 15, 8
        )  # noqa: E731
        return builder.map(
            lambda x, y: result.store(narrow(x, y), scales.activation_bounds(node)), a, b
        )
    real_scale, bounds = (
        scales.ratio(first.scale, second.scale, over=result.scale),
        scales.activation_bounds(node),
    )
    return builder.map(
        lambda x, y: result.store(
            scales.scale_by(first.center(x) * second.center(y), real_scale), bounds
        ),
        a,
        b,
    )


@builtin("SQUARED_DIFFERENCE", inputs=2, types=(*dtypes.FLOATS, *dtypes.INDICES, "int8"))
def squared_difference(builder: Builder, node: Node) -> Value:
    a, b = node.inputs
    require_same_type(a, b, node.output)
    if a.dtype == "float16":
        return builder.map(scales.in_float32(lambda x, y: (x - y) * (x - y)), a, b)
    if a.dtype != "int8":
        return elementwise.square(builder, elementwise.subtract(builder, a, b))
    first, second, result = scales.affine(a), scales.affine(b), scales.affine(node.output)
    common = 2 * float(max(first.scale, second.scale))

    def quantized(x: Element, y: Element) -> Element:
        difference = _aligned(x, first, common, 7) - _aligned(y, second, common, 7)
        return result.store(
            scales.scale_by(difference * difference, common**2 / (2**14 * float(result.scale)))
        )

    return builder.map(quantized, a, b)


@builtin("MAXIMUM", "MINIMUM", inputs=2, types=NUMBERS)
def extremum(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    operation = elementwise.maximum if node.name == "MAXIMUM" else elementwise.minimum
    return operation(builder, *node.inputs)


@builtin("ADD_N", inputs=(1, None), types=("float32", *dtypes.INDICES))
def add_n(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    return functools.reduce(lambda a, b: elementwise.add(builder, a, b), node.inputs)


@builtin("POW", inputs=2, types=("float32", "int32"))
def power(builder: Builder, node: Node) -> Value:
    base, exponent = node.inputs
    require_same_type(base, exponent)
    if base.dtype == "int32":
        builder.check(
            builder.map(lambda n: n >= 0, exponent),
            f"the integer exponent {exponent.name!r} is negative",
        )
        return builder.map(_integer_power, base, exponent)
    if (
        exponent.data is not None
        and exponent.size == 1
        and (count := exponent.data.item()) in (2, 3, 4)
    ):
        return builder.map(
            lambda x, _: functools.reduce(operator.mul, [x] * int(count)), base, exponent
        )
    return elementwise.power(builder, base, exponent)


def _integer_power(base: Element, exponent: Element) -> Element:
    result = base.like(1)
    for bit in range(31):
        result, base = where((exponent & (1 << bit)) > 0, result * base, result), base * base
    return result


@builtin("ATAN2", inputs=2, types=("float32", "float64"))
def atan2(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    return builder.map(lambda y, x: y.call("arctan2", x), *node.inputs)


@builtin("BITWISE_XOR", inputs=2, types=dtypes.INTEGERS)
def bitwise_xor(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    return builder.map(operator.xor, *node.inputs)


@builtin("RIGHT_SHIFT", inputs=2, types=dtypes.INTEGERS)
def right_shift(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    return builder.map(
        lambda x, n: x >> n.clamp(0, 8 * dtypes.item_size(x.dtype) - 1), *node.inputs
    )
