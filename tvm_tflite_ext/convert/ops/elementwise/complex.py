"""Complex tensors, which are held as real ones with a last axis of two."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node
from tvm_tflite_ext.convert.ops.idioms import take
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element

Convert: TypeAlias = Callable[[Builder, Node], Value | Sequence[Value]]
COMPLEX = ("complex64", "complex128")
REAL, IMAGINARY = 0, 1


class Parts(NamedTuple):
    real: Value
    imaginary: Value


def part(builder: Builder, x: Value, which: int) -> Value:
    return take(builder, x, x.rank - 1, which)


def parts(builder: Builder, x: Value) -> Parts:
    return Parts(part(builder, x, REAL), part(builder, x, IMAGINARY))


def joined(builder: Builder, real: Value, imaginary: Value) -> Value:
    return builder.stack([real, imaginary], real.rank)


def each_part(convert: Convert) -> Convert:
    """Extend to complex tensors a converter that treats both parts alike."""

    def convert_part(builder: Builder, node: Node, which: int) -> Sequence[Value]:
        operands = [
            part(builder, operand, which) if operand and operand.is_complex else operand
            for operand in node.operands
        ]
        results = convert(builder, dataclasses.replace(node, operands=operands))
        return [results] if isinstance(results, Value) else results

    @functools.wraps(convert)
    def wrapper(builder: Builder, node: Node) -> Value | Sequence[Value]:
        if not any(value.is_complex for value in node.inputs):
            return convert(builder, node)
        reals = convert_part(builder, node, REAL)
        imaginaries = convert_part(builder, node, IMAGINARY)
        return [joined(builder, *pair) for pair in zip(reals, imaginaries, strict=True)]

    return wrapper


def as_pairs(convert: Convert) -> Convert:
    """Extend to complex tensors a converter that only gives its first operand another shape."""

    @functools.wraps(convert)
    def wrapper(builder: Builder, node: Node) -> Value | Sequence[Value]:
        x, *others = node.operands
        if x is None or not x.is_complex:
            return convert(builder, node)
        real = convert(
            builder, dataclasses.replace(node, operands=[part(builder, x, REAL), *others])
        )
        assert isinstance(real, Value)
        return builder.reshape(x, (*real.shape, 2))

    return wrapper


def complex_product(builder: Builder, a: Value, b: Value) -> Value:
    factors = [*parts(builder, a), *parts(builder, b)]
    real = builder.map(lambda p, q, r, s: p * r - q * s, *factors)
    imaginary = builder.map(lambda p, q, r, s: p * s + q * r, *factors)
    return joined(builder, real, imaginary)


@builtin("REAL", "IMAG", inputs=1, types=COMPLEX)
def complex_part(builder: Builder, node: Node) -> Value:
    return part(builder, node.input(0), REAL if node.name == "REAL" else IMAGINARY)


@builtin("COMPLEX_ABS", inputs=1, types=COMPLEX)
def complex_abs(builder: Builder, node: Node) -> Value:
    def magnitude(real: Element, imaginary: Element) -> Element:
        # Squares of float32 numbers cannot overflow in float64.
        a, b = real.astype("float64"), imaginary.astype("float64")
        return (a * a + b * b).call("sqrt").astype(real.dtype)

    return builder.map(magnitude, *parts(builder, node.input(0)))
