"""Steps that have the same weights agree on how to pack them."""

import hashlib
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.primitives import Convolution, Gather, ScaledProduct
from tvm_tflite_ext.ir.program import Program, Step


class _Use(NamedTuple):
    entry: int
    step: Step
    pixels: int


def share_weights(program: Program) -> None:
    """A plan stores equal constants once, but a layer would pack them for its own pixels."""
    if len(program.functions) == 1:
        return
    for uses in _uses_by_weights(program).values():
        pixels = sorted({use.pixels for use in uses})
        if len({use.entry for use in uses}) > 1:
            for use in uses:
                use.step.packed_for = tuple(pixels)


def _uses_by_weights(program: Program) -> dict[Hashable, list[_Use]]:
    uses: dict[Hashable, list[_Use]] = {}
    for entry, function in enumerate(program.functions):
        for step in function.walk():
            layer = step.primitive
            if isinstance(layer, Convolution) and step.operands[1].data is not None:
                weights = np.ascontiguousarray(step.operands[1].data)
                key = layer.filters, hashlib.sha256(weights.data).digest()
                uses.setdefault(key, []).append(_Use(entry, step, max(highest(layer.pixels), 1)))
    return uses


def tie_tables(program: Program) -> None:
    """A language model's last layer often has the table of its embeddings for weights."""
    products = [step for step in program.walk() if isinstance(step.primitive, ScaledProduct)]
    for step in program.walk():
        if isinstance(step.primitive, Gather) and step.primitive.outer == 1:
            step.tied_to = next((each for each in products if _has_table(each, step)), None)


def _has_table(product: Step, lookup: Step) -> bool:
    layer, gather = product.primitive, lookup.primitive
    assert isinstance(layer, ScaledProduct) and isinstance(gather, Gather)
    weights, table = product.operands[1].data, lookup.operands[0].data
    if weights is None or table is None or weights.dtype != table.dtype:
        return False
    has_shape = (layer.filters, layer.depth) == (gather.extent, gather.inner)
    is_same = product.operands[1].identity == lookup.operands[0].identity
    return has_shape and (is_same or np.array_equal(weights.reshape(-1), table.reshape(-1)))
