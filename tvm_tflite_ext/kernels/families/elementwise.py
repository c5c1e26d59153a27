"""The kernel of a map: elementwise arithmetic, and every slice, transpose and broadcast."""

import math

import numpy as np

from tvm_tflite_ext.ir.access import Access, coalesce
from tvm_tflite_ext.ir.primitives import Map
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.elements import Writer, bundle_size, natural_lanes, spans_along

_TASK_ELEMENTS = 4096
# Short formulas are unrolled up to this many instructions.
_UNROLLED_INSTRUCTIONS = 32
_MOST_BLOCK_VECTORS = 12


def elementwise(code: Code, isa: Isa, step: Step, function: Map) -> None:
    shape, accesses = coalesce(function.shape, function.accesses)
    spare = max(2 - len(shape), 0)
    shape, accesses = (
        (1,) * spare + shape,
        [Access((0,) * spare + a.strides, a.offset) for a in accesses],
    )
    formula = function.formula
    writer = Writer(code, isa, Map(shape, formula, tuple(accesses)), step.operands, step.results[0])
    lanes = natural_lanes(isa, formula)
    if any(access.strides[-1] not in (0, 1) for access in accesses):
        lanes = min(lanes, max(isa.lanes, 16 if lanes > 1 else 1))
    while lanes > isa.lanes and shape[-1] % lanes and shape[-1] < 4 * lanes:
        lanes //= 2
    unrolled = min(4, _UNROLLED_INSTRUCTIONS // len(formula.instructions)) if lanes > 1 else 1
    block = lanes * max(bundle_size(isa, formula, lanes), 1 << max(unrolled.bit_length() - 1, 0))
    rows = min(
        math.lcm(shape[-1], lanes * bundle_size(isa, formula, lanes)) // shape[-1], shape[-2]
    )
    if rows > 1 and rows * shape[-1] <= _MOST_BLOCK_VECTORS * lanes:
        _by_short_rows(code, writer, lanes, rows)
    else:
        _by_long_rows(code, writer, lanes, block)


def _by_short_rows(code: Code, writer: Writer, lanes: int, rows: int) -> None:
    """Vectors run on from one row into the next."""
    *outer, height, width = shape = writer.function.shape
    band = rows * max(_TASK_ELEMENTS // (rows * width), 1)

    def write(origin: list[v.Index], count: int) -> None:
        offsets = np.zeros((count * width, len(shape)), np.int64)
        offsets[:, -2], offsets[:, -1] = np.divmod(np.arange(count * width), width)
        writer.write(
            [*origin, 0], [offsets[at : at + lanes] for at in range(0, count * width, lanes)], lanes
        )

    with code.tasks([*outer, -(-height // band)]) as (_, *position, chunk):
        for row, count in code.blocks(chunk, height, band, rows):
            write([*position, row], count)


def _by_long_rows(code: Code, writer: Writer, lanes: int, block: int) -> None:
    *outer, height, width = shape = writer.function.shape
    stretch = block * max(_TASK_ELEMENTS // block, 1)
    band = min(max(_TASK_ELEMENTS // width, 1), height)
    with code.tasks([*outer, -(-height // band), -(-width // stretch)]) as (
        _,
        *position,
        rows,
        chunk,
    ):
        for row, _ in code.blocks(rows, height, band, 1):
            for start, count in code.blocks(chunk, width, stretch, block):
                writer.write([*position, row, start], spans_along(len(shape), count, lanes), lanes)
