"""Filters and matrix products as plain loops, one output at a time.

They are the portable bodies of an imported module, and serve the few layers that no tiled kernel
takes, such as one whose scales are computed at run time.
"""

from typing import NamedTuple

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.sizes import fixed
from tvm_tflite_ext.ir.composite import rescale
from tvm_tflite_ext.ir.primitives import Convolution, Filter, MatMul, ScaledProduct
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.elements import Origin, Writer, epilogue_writer, spans_along
from tvm_tflite_ext.kernels.blocks.formulas import computed_once
from tvm_tflite_ext.kernels.blocks.geometry import Pixel, input_number, taps_inside
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Register
from tvm_tflite_ext.kernels.language.indices import quotient
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.memory import Memory
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Expr, Index
from tvm_tflite_ext.kernels.language.variables import as_index
from tvm_tflite_ext.kernels.language.view import View

# Of a matrix product, by its operands' type. Any other sums in int64.
_SUM_TYPES = {"float32": "float32", "int8": "int32"}


class _Factor(NamedTuple):
    value: Expr
    zero: int

    def centered(self, dtype: str) -> Expr:
        return tirx.Sub(v.cast(self.value, dtype), v.const(self.zero, dtype))


def _add_product(isa: Isa, total: Register, a: _Factor, b: _Factor, in_order: bool) -> None:
    before = total.get()
    dtype = v.element_of(before)
    if dtypes.is_float(dtype):
        total.set(isa.add_product(before, a.value, b.value, in_order))
    else:
        total.set(tirx.Add(before, tirx.Mul(a.centered(dtype), b.centered(dtype))))


def _write_one(writer: Writer, origin: Origin, result: Expr) -> None:
    writer.write(origin, spans_along(len(origin), count=1, lanes=1), lanes=1, given=[result])


def _weight_layout(layer: Filter) -> Layout:
    """`element` counts the input channels of a group."""
    taps = layer.y.taps * layer.x.taps
    if isinstance(layer, Convolution):
        return Layout(filter=layer.filters, tap=taps, element=layer.channels // layer.groups)
    return Layout(tap=taps, filter=layer.channels, element=1)


def plain_filter(code: Code, isa: Isa, step: Step, layer: Filter) -> None:
    source, weights, bias, *rescaling = map(code.argument, step.operands)
    writer = epilogue_writer(code, isa.for_scalars, step)
    layout = _weight_layout(layer)
    filters, group_channels = layer.output_channels, fixed(layout.sizes["element"])
    groups = layer.channels // group_channels

    def sum_window(output: Pixel, channel: Index) -> Expr:
        total = Register(code, bias.load(channel))
        first_channel = quotient(channel, filters // groups) * group_channels
        for row in taps_inside(code, layer.y, output.y):
            for column in taps_inside(code, layer.x, output.x):
                pixel = Pixel(output.image, row.position, column.position)
                first_input = code.let(input_number(layer, pixel) * layer.channels + first_channel)
                tap = row.number * layer.x.taps + column.number
                tap_weights = View(code, weights, layout).at(filter=channel, tap=tap)
                with code.loop(group_channels) as element:
                    a = _Factor(source.load(first_input + element), layer.input_zero)
                    b = _Factor(tap_weights.load(1, element=element), layer.weight_zero)
                    _add_product(isa, total, a, b, layer.in_order)
        return total.get()

    def of_channel(table: Memory, channel: Index) -> Expr:
        return code.load(table, 0 if table.size == 1 else channel, 1)

    grid = [layer.batch, layer.y.output, layer.x.output, filters]
    with code.outputs(grid) as (image, y, x, channel):
        result = sum_window(Pixel(image, y, x), channel)
        if rescaling:
            multiplier, shift = (of_channel(table, channel) for table in rescaling)
            result = computed_once(code, isa, rescale, result, multiplier, shift)
        _write_one(writer, (image, y, x, channel), result)


def plain_matmul(code: Code, isa: Isa, step: Step, product: MatMul) -> None:
    writer = epilogue_writer(code, isa.for_scalars, step)
    left, right = map(code.argument, step.operands)
    rows, depth, columns = map(as_index, (product.rows, product.depth, product.columns))
    with code.outputs([product.batch, product.rows, product.columns]) as (matrix, row, column):
        total = Register(code, v.const(0, _SUM_TYPES.get(left.dtype, "int64")))
        with code.loop(depth) as term:
            left_row = matrix * rows + row
            right_row = matrix * depth + term
            a = _Factor(left.load(left_row * depth + term), product.left_zero)
            b = _Factor(right.load(right_row * columns + column), product.right_zero)
            _add_product(isa, total, a, b, product.in_order)
        _write_one(writer, (matrix, row, column), total.get())


def plain_scaled_product(code: Code, isa: Isa, step: Step, product: ScaledProduct) -> None:
    writer = epilogue_writer(code, isa.for_scalars, step)
    x, weights, scales, *zeros = map(code.argument, step.operands)
    sum_type = "int64" if "int16" in (x.dtype, weights.dtype) else _SUM_TYPES[x.dtype]

    def sum_of_block(row: Index, block_of_filter: Index, block: Index) -> Expr:
        products, inputs = (Register(code, v.const(0, sum_type)) for _ in range(2))
        with code.loop(product.block_size) as element:
            a = code.load(x, (row * product.blocks + block) * product.block_size + element, 1)
            b = v.cast(weights.load(block_of_filter * product.block_size + element), sum_type)
            _add_product(isa, products, _Factor(a, 0), _Factor(b, 0), product.in_order)
            inputs.set(tirx.Add(inputs.get(), v.cast(a, sum_type)))
        total = v.cast(products.get(), product.dtype)
        if not zeros:
            return total
        zero = zeros[0].load(block_of_filter)
        return isa.add_product(total, -zero, v.cast(inputs.get(), product.dtype), in_order=True)

    with code.outputs([product.rows, product.filters]) as (row, column):
        total = Register(code, v.const(0, product.dtype))
        with code.loop(product.blocks) as block:
            place = code.let(column * product.blocks + block)
            term = sum_of_block(row, place, block)
            scale = v.cast(scales.load(place), product.dtype)
            total.set(isa.add_product(total.get(), term, scale, product.in_order))
        _write_one(writer, (row, column), total.get())
