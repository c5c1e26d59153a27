"""A scaled product's weights as panels of one column.

That does not depend on the tile. So layers of any number of rows share one copy, a lookup can read
it too, and a single row streams it from start to end.
"""

from dataclasses import dataclass

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.primitives import Primitive, ScaledProduct
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.kernels.blocks.panels import Panels
from tvm_tflite_ext.kernels.blocks.storage import BYTE_BITS, Storage, bits_for
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.language.layout import Layout


@dataclass(frozen=True)
class PackedProduct(Primitive):
    """A product whose constants are packed, so that its kernel no longer depends on them."""

    product: ScaledProduct
    panels: Panels


def weights_of(step: Step, product: ScaledProduct) -> Array:
    weights = step.operands[1].data
    assert weights is not None
    return weights.reshape(product.filters, product.depth)


def choose_panels(isa: Isa, step: Step, product: ScaledProduct) -> Panels | None:
    """None for 16-bit weights, or if a block is no whole number of any dot product's units."""
    weights = weights_of(step, product)
    if weights.dtype != np.int8:
        return None
    bits = bits_for(weights)
    takes_integers = step.operands[0].dtype == "int8"
    dots: list[Dot | None] = [isa.real_dot(product.in_order)]
    if takes_integers:
        dots = [isa.block_dot(weights, bits, product.block_size), isa.depthwise_dot()]
        dots.append(isa.short_dot())
    dot = next((dot for dot in dots if dot and _suits(dot, product, step)), None)
    if dot is None:
        return None
    storage = Storage.of_integers(bits, dot.part_size, keeps_offset=takes_integers)
    if dot.weight_type == "uint8" and storage.per_item == 1:
        storage = Storage("uint8", offset=1 << (BYTE_BITS - 1), keeps_offset=True)
    return Panels(dot, product.depth // dot.depth, columns=1, storage=storage)


def _suits(dot: Dot, product: ScaledProduct, step: Step) -> bool:
    takes_inputs = np.can_cast(step.operands[0].dtype, dot.input_type)
    # Scaling a block in several runs would round otherwise.
    keeps_order = not product.in_order or run_size(dot, product) == product.block_size
    return takes_inputs and keeps_order and product.block_size % dot.depth == 0


def run_size(dot: Dot, product: ScaledProduct) -> int:
    """How many products are summed before they are scaled."""
    return dot.most_units * dot.depth if dot.most_units else product.block_size


def factor_layout(dot: Dot, product: ScaledProduct) -> Layout:
    """Of the scales, and of the zero points."""
    return Layout(column=dot.vectors_for(product.filters), block=product.blocks, lane=dot.lanes)


def pack_factors(isa: Isa, dot: Dot, product: ScaledProduct, factors: Buffer) -> Buffer:
    """`factor_layout` is that of panels with one column, whose units are the blocks."""
    assert factors.data is not None
    stays_narrow = isa.converts_halves and factors.dtype == "float16"
    dtype = factors.dtype if stays_narrow else product.dtype
    panels = Panels(Dot(dot.lanes, dtype, dtype, dtype), product.blocks, 1, Storage(dtype))
    by_filter = factors.data.reshape(1, product.filters, product.blocks)
    packed = panels.describe(factors.identity, (1, product.filters, 1, product.blocks))
    return Buffer.constant(panels.pack(by_filter), packed)
