"""Packing a step's constants before its kernel is written, which then does not depend on them.

So equal layers are written once, and weights that several steps read are packed once.
"""

import dataclasses
from collections.abc import Hashable

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.primitives import Gather, ScaledProduct
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.kernels.blocks.panels import Panels
from tvm_tflite_ext.kernels.families.lookup import PackedGather, own_panels
from tvm_tflite_ext.kernels.families.scaled import packing
from tvm_tflite_ext.kernels.families.scaled.packing import PackedProduct
from tvm_tflite_ext.kernels.isa.base import Isa

# A multiple of any vector's lanes.
_SLAB_ROWS = 1024


class Prepacker:
    """The steps that it is shown must outlive it, since it knows constants by their address."""

    def __init__(self, isa: Isa) -> None:
        self._isa = isa
        self._packed: dict[Hashable, Buffer] = {}

    def packed(self, step: Step) -> Step:
        """The step with packed constants, or as it is."""
        if isinstance(step.primitive, ScaledProduct):
            return self._product(step, step.primitive)
        if isinstance(step.primitive, Gather) and step.operands[0].data is not None:
            return self._gather(step, step.primitive, step.operands[0].data)
        return step

    def _product(self, step: Step, product: ScaledProduct) -> Step:
        x, weights, *factors = step.operands
        if any(operand.data is None for operand in (weights, *factors)):
            return step
        panels = packing.choose_panels(self._isa, step, product)
        if panels is None:
            return step
        matrix = self._matrix(panels, weights, packing.weights_of(step, product))
        tables = (packing.pack_factors(self._isa, panels.dot, product, each) for each in factors)
        primitive = PackedProduct(product, panels)
        operands = [x, matrix, *tables]
        return dataclasses.replace(step, primitive=primitive, operands=operands)

    def _gather(self, step: Step, gather: Gather, table: Array) -> Step:
        product = step.tied_to and self.packed(step.tied_to)
        if product and isinstance(product.primitive, PackedProduct):
            panels, matrix = product.primitive.panels, product.operands[1]
        elif own := own_panels(table, gather):
            rows = table.reshape(-1, own.units * own.dot.depth)
            panels, matrix = own, self._matrix(own, step.operands[0], rows)
        else:
            return step
        operands = [matrix, step.operands[1]]
        return dataclasses.replace(step, primitive=PackedGather(gather, panels), operands=operands)

    def _matrix(self, panels: Panels, source: Buffer, weights: Array) -> Buffer:
        key = panels, source.identity
        if key not in self._packed:
            # A slab at a time, since packing copies its input twice.
            starts = range(0, len(weights), _SLAB_ROWS)
            slabs = [panels.pack(weights[None, start : start + _SLAB_ROWS]) for start in starts]
            rows, length = weights.shape
            packed = panels.describe(source.identity, (1, rows, 1, length))
            self._packed[key] = Buffer.constant(np.concatenate(slabs), packed)
        return self._packed[key]
