"""RFFT2D. Short transforms are matrix products, and a long one splits into two short ones."""

import numpy as np

from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import Node, integers, require
from tvm_tflite_ext.convert.ops.layers.layer import Layer
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.model.check import check_shape

_LONGEST_PRODUCT = 32


def _swapped(builder: Builder, x: Value, first: int, second: int) -> Value:
    return builder.transpose(builder.reshape(x, (-1, first, second, 2)), (0, 2, 1, 3))


def _transform(builder: Builder, x: Value, length: int) -> Value:
    """Along the last axis of complex numbers, whose length is a power of two."""
    if length == 1:
        return x
    if length <= _LONGEST_PRODUCT:
        roots = np.exp(-2j * np.pi * np.outer(np.arange(length), np.arange(length)) / length)
        matrix = np.array([[roots.real, -roots.imag], [roots.imag, roots.real]]).transpose(
            2, 0, 3, 1
        )
        return Layer.dense(x.size // (2 * length), 2 * length, 2 * length).accumulate(
            builder, x, builder.constant(matrix, "float32")
        )
    coarse = min(1 << (length.bit_length() - 1) // 2, _LONGEST_PRODUCT)
    fine = length // coarse
    partial = builder.reshape(
        _transform(builder, _swapped(builder, x, coarse, fine), coarse), (-1, fine, coarse, 2)
    )
    angles = -2 * np.pi * np.outer(positions(fine), positions(coarse))[..., None] / length
    crossed = builder.slice(partial, *[slice(None)] * 3, slice(None, None, -1))
    factors = (
        builder.constant(part, "float32")
        for part in (np.cos(angles) * [1, 1], np.sin(angles) * [-1, 1])
    )
    turned = builder.map(
        lambda own, other, cos, sin: own * cos + other * sin, partial, crossed, *factors
    )
    return _swapped(
        builder, _transform(builder, _swapped(builder, turned, fine, coarse), fine), coarse, fine
    )


@builtin("RFFT2D", inputs=2, types=("float32",))
def rfft2d(builder: Builder, node: Node) -> Value:
    x, lengths = node.input(0), integers(node.input(1))
    is_valid = (
        x.rank >= 2 and len(lengths) == 2 and all(n > 0 and n & (n - 1) == 0 for n in lengths)
    )
    require(
        is_valid,
        f"it needs two axes and two lengths that are powers of two, but has {list(x.shape)} and {lengths}",
    )
    (height, width), kept = lengths, lengths[1] // 2 + 1
    check_shape((*x.shape[:-2], height, width, 2))
    cropped = builder.slice(
        builder.reshape(x, (-1, *x.shape[-2:], 1)), slice(None), slice(height), slice(width)
    )
    padded = builder.pad(
        cropped, (0,) * 4, (0, height - cropped.shape[1], width - cropped.shape[2], 1)
    )
    rows = builder.slice(
        builder.reshape(_transform(builder, padded, width), (-1, width, 2)),
        slice(None),
        slice(kept),
    )
    columns = _transform(builder, _swapped(builder, rows, height, kept), height)
    return builder.reshape(
        _swapped(builder, columns, kept, height), (*x.shape[:-2], height, kept, 2)
    )
