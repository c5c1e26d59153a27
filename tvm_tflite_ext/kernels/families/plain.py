"""Filters and matrix products as plain loops.

They are the portable bodies of an imported module, and serve where no tiled kernel does: 64-bit sums, and weights
that are computed at run time.
"""

from collections.abc import Iterator

from tvm import tirx

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.ir.primitives import Convolution, Filter, MatMul, Sweep
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.channels import RESCALE
from tvm_tflite_ext.kernels.isa import SCALAR
from tvm_tflite_ext.kernels.isa.base import add_product
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Register
from tvm_tflite_ext.kernels.language.elements import epilogue_writer, span
from tvm_tflite_ext.kernels.language.vectors import Expr, Index
from tvm_tflite_ext.kernels.lower import lower


def taps_inside(code: Code, axis: Sweep, output: Index) -> Iterator[tuple[Index, Index]]:
    """A loop over the taps of one window that lie inside the input, with their positions there."""
    start, first, stop = code.let(output * axis.stride - axis.before), 0, axis.taps
    if axis.is_padded:
        first, stop = (
            v.quotient(v.greatest(edge - start, 0) + (axis.dilation - 1), axis.dilation)
            for edge in (0, axis.size)
        )
    for tap in code.each(code.let(first), code.let(v.least(stop, axis.taps))):
        yield tap, code.let(start + tap * axis.dilation)


def _add_product(
    total: Register, factors: tuple[Expr, Expr], zeros: tuple[int, int], in_order: bool
) -> None:
    before = total.get()
    dtype = v.element_of(before)
    if dtypes.is_float(dtype):
        total.set(add_product(before, *factors, in_order))
        return
    a, b = (
        tirx.Sub(v.cast(x, dtype), v.const(zero, dtype))
        for x, zero in zip(factors, zeros, strict=True)
    )
    total.set(tirx.Add(before, tirx.Mul(a, b)))


def plain_filter(code: Code, step: Step, layer: Filter) -> None:
    source, weights, bias, *rescaling = map(code.argument, step.operands)
    filters, groups = (
        (layer.filters, layer.groups) if isinstance(layer, Convolution) else (layer.channels,) * 2
    )
    depth, writer = layer.channels // groups, epilogue_writer(code, SCALAR, step)
    filter_stride, tap_stride = (
        (layer.y.taps * layer.x.taps * depth, depth)
        if isinstance(layer, Convolution)
        else (1, filters)
    )
    with (
        code.tasks([layer.batch, layer.y.output, layer.x.output]) as (_, image, y, x),
        code.loop(filters) as channel,
    ):
        total, first_input = (
            Register(code, bias.load(channel)),
            v.quotient(channel, filters // groups) * depth,
        )
        for tap_row, row in taps_inside(code, layer.y, y):
            for tap, column in taps_inside(code, layer.x, x):
                pixel = code.let(
                    ((image * layer.y.size + row) * layer.x.size + column) * layer.channels
                    + first_input
                )
                first_weight = code.let(
                    channel * filter_stride + (tap_row * layer.x.taps + tap) * tap_stride
                )
                with code.loop(depth) as k:
                    factors = source.load(pixel + k), weights.load(first_weight + k)
                    _add_product(
                        total, factors, (layer.input_zero, layer.weight_zero), layer.in_order
                    )
        result = [total.get()]
        if rescaling:
            found = [
                [code.load(memory, channel if memory.size > 1 else 0, 1)] for memory in rescaling
            ]
            result = lower(code, SCALAR, RESCALE, [result, *found], 1, 1)
        writer.write((image, y, x, channel), [span((0, 0, 0, 0), 1)], 1, result)


def plain_matmul(code: Code, step: Step, product: MatMul) -> None:
    (left, right), writer = map(code.argument, step.operands), epilogue_writer(code, SCALAR, step)
    with (
        code.tasks([product.batch, product.rows]) as (_, matrix, row),
        code.loop(product.columns) as column,
    ):
        total = Register(
            code, v.const(0, {"float32": "float32", "int8": "int32"}.get(left.dtype, "int64"))
        )
        with code.loop(product.depth) as k:
            a = left.load((matrix * product.rows + row) * product.depth + k)
            b = right.load((matrix * product.depth + k) * product.columns + column)
            _add_product(total, (a, b), (product.left_zero, product.right_zero), product.in_order)
        writer.write((matrix, row, column), [span((0, 0, 0), 1)], 1, [total.get()])
