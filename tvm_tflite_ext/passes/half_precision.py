"""`precision="half"`: dense and pointwise float layers multiply 16-bit numbers.

Each row of the input and each filter is scaled to a fixed Euclidean norm. No sum of products can
then exceed the product of the two norms, whatever the depth. So nothing overflows, however large
the numbers were, and an outlier costs only its own row some precision.
"""

import dataclasses
import math

import numpy as np

from tvm_tflite_ext.base.dtypes import BYTES, Array
from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.attention import Attention
from tvm_tflite_ext.ir.formula import Element
from tvm_tflite_ext.ir.functions import INT16_NORM, SMALLEST_FLOAT, nearest_int16, scale_for_norm
from tvm_tflite_ext.ir.primitives import Convolution, Map, Reduce, ScaledProduct, Sweep
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.passes.graph import Uses
from tvm_tflite_ext.passes.new_steps import NewSteps

# By the 16-bit type.
_ROW_NORMS = {"int16": INT16_NORM, "float16": 32}
_LARGEST_SUMS = {"int16": 2**31 - 1, "float16": 2**15}
_LARGEST_WEIGHT = 32_767
# Of a layer's terms, and of its filters. With fewer, scaling the inputs and the results costs what
# int16 saves. Sums in float16 gain little on a narrow layer, and a chain of those errs too much.
_LEAST_WIDTHS = {"int16": 32, "float16": 128}
# A smaller layer, such as a network's head, would add its error and save no time.
_FEWEST_PRODUCTS = 1 << 17
# By the 16-bit type: the terms must come in whole pairs, or in whole vectors.
_TERM_MULTIPLES = {"int16": 2, "float16": 8}
# With fewer, narrowing the keys and values of an attention costs more than it saves.
_FEWEST_QUERIES = 32


def multiply_in_halves(uses: Uses, step: Step) -> None:
    """The layer's bias and epilogue become maps again, which later passes fuse."""
    dtype, product = uses.machine.half_type, _as_product(step)
    if dtype is None or product is None or (product.has_zeros and dtype == "float16"):
        return
    is_large = min(product.filters, product.depth) >= _LEAST_WIDTHS[dtype]
    has_work = highest(product.multiply_accumulates) >= _FEWEST_PRODUCTS
    if not (is_large and has_work) or product.block_size % _TERM_MULTIPLES[dtype]:
        return
    x, *constants = step.operands
    bias = None
    if isinstance(step.primitive, Convolution):
        bias = constants[1] if constants[1].elements.any() else None
        weights = constants[0].elements.reshape(product.filters, product.depth)
        if not np.isfinite(weights).all():
            return
        constants = list(map(Buffer.constant, _narrowed(weights, dtype)))

    def scale_of(sum_of_squares: Element) -> Element:
        return scale_for_norm(sum_of_squares, product.depth, _ROW_NORMS[dtype])

    def narrow(element: Element, gain: Element) -> Element:
        scaled = element * gain
        return nearest_int16(scaled) if dtype == "int16" else scaled.astype(dtype)

    steps, rows = NewSteps(step.sources), product.rows
    squares = steps.map(lambda element: element * element, (rows, product.depth), x)
    totals = steps.add(Reduce("sum", rows, product.depth, 1), [squares], (rows, 1), "float32")
    scales = steps.map(scale_of, (rows, 1), totals)
    gains = steps.map(lambda scale: 1 / scale, (rows, 1), scales)
    inputs = steps.map(narrow, (rows, product.depth), x, gains)
    sums = steps.add(product, [inputs, *constants], (rows, product.filters), "float32")
    sums = steps.map(lambda total, scale: total * scale, sums.shape, sums, scales)
    if bias:
        sums = steps.map(lambda total, added: total + added, sums.shape, sums, bias)
    if epilogue := step.epilogue:
        steps.add(epilogue, [sums, *step.extras], epilogue.shape, epilogue.formula.dtype)
    steps.replace(uses, step)


def attend_in_shorts(uses: Uses, step: Step) -> None:
    """In any precision where the result is then rounded to 8 bits, which errs far more.

    Only a large model's attention is both fused and followed by such a rounding.
    """
    attention = step.primitive
    if not isinstance(attention, Attention):
        return
    readers = [reader.primitive for reader in uses.inner_readers(step.results[0])]
    is_rounded = any(isinstance(each, Map) and each.formula.dtype in BYTES for each in readers)
    has_enough_queries = highest(attention.geometry.queries) >= _FEWEST_QUERIES
    if has_enough_queries and (is_rounded or uses.machine.multiplies_halves):
        step.primitive = dataclasses.replace(attention, allows_shorts=True)


def _as_product(step: Step) -> ScaledProduct | None:
    """That of a layer which multiplies float32 rows by constant weights."""
    layer = step.primitive
    if not isinstance(layer, Convolution | ScaledProduct) or not step.has_constant_weights:
        return None
    x, weights = step.operands[:2]
    if x.dtype != "float32":
        return None
    if isinstance(layer, ScaledProduct):
        suits = weights.dtype == "int8" and layer.dtype == "float32"
        return dataclasses.replace(layer, in_order=False) if suits else None
    is_pointwise = all(axis == Sweep(axis.size, axis.size) for axis in (layer.y, layer.x))
    if not is_pointwise or layer.groups > 1:
        return None
    return ScaledProduct(layer.pixels, layer.filters, blocks=1, block_size=layer.channels)


def _narrowed(weights: Array, dtype: str) -> tuple[Array, Array]:
    """The [filter, term] weights in 16 bits, and the scale of each filter."""
    # Rounding moves each element by up to a half, and so a norm by up to this.
    rounding = math.sqrt(weights.shape[1]) / 2 if dtype == "int16" else 0
    wanted_norm = _LARGEST_SUMS[dtype] / (_ROW_NORMS[dtype] + rounding + 1) - rounding
    norms = np.sqrt(np.einsum("ft,ft->f", weights, weights, dtype=np.float64))
    largest = np.abs(weights).max(1)
    scales = np.maximum(norms / wanted_norm, largest / _LARGEST_WEIGHT)
    scales = np.maximum(scales, SMALLEST_FLOAT)
    if dtype == "float16":
        # A power of two changes no digit, so weights that came as float16 stay exact.
        scales = np.exp2(np.ceil(np.log2(scales)))
    scales = scales.astype(np.float32)[:, None]
    scaled = weights / scales
    return (np.rint(scaled) if dtype == "int16" else scaled).astype(dtype), scales
