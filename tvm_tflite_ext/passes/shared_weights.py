"""Layers of several signatures that have the same weights agree on how to pack them."""

import hashlib
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.primitives import Convolution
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
