"""BATCH_MATMUL, and the matrix products that other layers build on."""

from tvm_tflite_ext.base.sizes import fixed, product
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import DeclinedError, Node, require
from tvm_tflite_ext.convert.ops.layers import blockwise, floats, hybrid, integer
from tvm_tflite_ext.convert.ops.layers.layer import NO_ZEROS, Layer, Zeros
from tvm_tflite_ext.convert.quant import blocks, scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.standard import centring
from tvm_tflite_ext.convert.standard.table import standard
from tvm_tflite_ext.convert.value import Centred, Value
from tvm_tflite_ext.convert.varying import broadcast_shape, same_size
from tvm_tflite_ext.ir.formula import Element
from tvm_tflite_ext.ir.primitives import MatMul

_SUM_TYPES = {"float32": "float32", "int8": "int32", "int16": "int64"}


@builtin("BATCH_MATMUL", inputs=2, types=(*_SUM_TYPES, "float16"))
@floats.also_in_float16
def batch_matmul(builder: Builder, node: Node) -> Value:
    left, right = node.inputs
    require(min(left.rank, right.rank) >= 2, "both operands must have at least two axes")
    a = _swapped(builder, left) if node.option("adj_x") else left
    b = _swapped(builder, right) if node.option("adj_y") else right
    message = f"shapes {list(a.shape)} and {list(b.shape)} do not multiply"
    depth = same_size(builder, a.shape[-1], b.shape[-2], message)
    if a.shape[-1] != b.shape[-2]:
        a = builder.reshape(a, (*a.shape[:-1], depth))
        b = builder.reshape(b, (*b.shape[:-2], depth, b.shape[-1]))
    if blocks.is_blockwise(right):
        return blockwise.batch_matmul(builder, node, a)
    if hybrid.is_hybrid(a, b):
        return _hybrid_product(builder, node, a, b)
    types_fit = b.dtype == a.dtype or (a.dtype, b.dtype) == ("int16", "int8")
    require(types_fit, f"it cannot multiply {left.type} by {right.type}")
    if a.dtype == "float32":
        return matmul(builder, a, b)
    if node.output.type == "int32":
        # A product of plain integers: LiteRT applies neither scales nor zero points.
        return builder.map(lambda e: e.astype("int32"), _integer_product(builder, a, b))
    return _quantized_product(builder, node, a, b)


@standard("matmul", centring.FACTOR_TYPES)
def matmul(builder: Builder, a: Value, b: Value, *, out_dtype: str | None = None) -> Value:
    if min(a.rank, b.rank) < 2:
        raise DeclinedError("only products of matrices are supported")
    return _product(builder, *centring.narrowed(builder, a, b, out_dtype))


@standard("linear", centring.FACTOR_TYPES)
def linear(builder: Builder, x: Value, weights: Value, *, out_dtype: str | None = None) -> Value:
    """Relax spells this as a `matmul` with a `permute_dims`, so the weights keep their order."""
    rows, matrix, sum_type = centring.narrowed(builder, x, weights, out_dtype)
    columns = matrix._replace(stored=_swapped(builder, matrix.stored))
    return _product(builder, rows, columns, sum_type)


def _integer_product(builder: Builder, a: Value, b: Value, zeros: Zeros = NO_ZEROS) -> Value:
    left = centring.widened(builder, Centred(a, zeros.input))
    right = centring.widened(builder, Centred(b, zeros.weights))
    return matmul(builder, left, right, out_dtype=_SUM_TYPES[a.dtype])


def _swapped(builder: Builder, x: Value) -> Value:
    return builder.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def _product(builder: Builder, left: Centred, right: Centred, dtype: str) -> Value:
    """[..., rows, depth] times [..., depth, columns], summed in `dtype`."""
    a, b = left.stored, right.stored
    batch = broadcast_shape(builder, a.shape[:-2], b.shape[:-2])
    rows, depth = a.shape[-2:]
    columns = b.shape[-1]
    shape = (*batch, rows, columns)
    if not depth:
        return builder.broadcast_to(builder.constant(0, dtype), shape)
    a = builder.broadcast_to(a, (*batch, rows, depth))
    matrices = product(batch)
    if b.size == depth * columns:
        # All rows meet the same matrix.
        matrices, rows = 1, matrices * rows
        if b.data is not None or _SUM_TYPES.get(a.dtype) != dtype:
            layer = Layer.dense(rows, fixed(depth), fixed(columns))
            operands = left._replace(stored=a), right._replace(stored=_swapped(builder, b))
            sums = layer.primitive_sums(builder, *operands, dtype)
            return builder.reshape(sums, shape)
    elif _SUM_TYPES.get(a.dtype) == dtype:
        b = builder.broadcast_to(b, (*batch, depth, columns))
    else:
        raise DeclinedError(f"no kernel sums several matrices of {a.dtype} in {dtype}")
    zeros = (left.zero, right.zero)
    primitive = MatMul(matrices, rows, depth, columns, *zeros, builder.keeps_order(a))
    return builder.emit(primitive, [a, b], shape, dtype)


def _quantized_product(builder: Builder, node: Node, a: Value, b: Value) -> Value:
    left, right = map(scales.affine, node.inputs)
    result = scales.affine(node.output)
    sums = _integer_product(builder, a, b, Zeros(left.zero, right.zero))
    real = scales.ratio(left.scale, right.scale, over=result.scale)
    if sums.dtype == "int64":
        return integer.store_wide(builder, node, sums, real)
    return builder.map(lambda total: result.store(scales.scale_by(total, real)), sums)


def _hybrid_product(builder: Builder, node: Node, a: Value, b: Value) -> Value:
    def real(total: Element, weight_scale: Element, row_scale: Element) -> Element:
        return hybrid.scales_first(total.astype("float32"), weight_scale, row_scale)

    weights = node.input(1)
    column_axis = weights.rank - (2 if node.option("adj_y") else 1)
    factors, _ = scales.channel_scales(weights, column_axis)
    asymmetric = bool(node.option("asymmetric_quantize_inputs"))
    rows = hybrid.quantize_rows(builder, a, product(a.shape[:-1]), asymmetric)
    one_per_row = (*a.shape[:-1], 1)
    b = hybrid.signed(builder, b)
    sums = _integer_product(builder, builder.reshape(rows.stored, a.shape), b)
    if rows.zero is not None:
        shares = builder.reduce("sum", builder.map(lambda e: e.astype("int32"), b), [-2])
        zeros = builder.reshape(rows.zero, one_per_row)
        sums = builder.map(lambda total, zero, share: total - zero * share, sums, zeros, shares)
    row_scales = builder.reshape(rows.scale, one_per_row)
    return builder.map(real, sums, builder.constant(factors), row_scales)
