"""Copying and filling runs of elements."""

from collections.abc import Callable, Iterator

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Memory
from tvm_tflite_ext.kernels.language.vectors import Expr, Index

_UNROLLED = 4


def full_lanes(isa: Isa, dtype: str) -> int:
    return max(isa.lanes * 4 // dtypes.item_size(dtype), 1) if isa.lanes > 1 else 1


def _cover(code: Code, count: Index, lanes: int) -> Iterator[tuple[Index, int]]:
    """Vectors that cover a run without leaving it. The last may overlap the one before."""
    if lanes == 1:
        yield from ((at, 1) for at in code.each(0, count))
    elif not isinstance(count, int):
        count = code.let(count)
        with code.when(count >= lanes):
            yield from (
                (block * lanes, lanes) for block in code.each(0, v.quotient(count - 1, lanes))
            )
            yield count - lanes, lanes
        with code.otherwise():
            yield from _cover(code, count, 1)
    elif count > 0:
        lanes = min(lanes, 1 << count.bit_length() - 1)
        for start, length in code.chunks(count - count % lanes, _UNROLLED * lanes):
            yield from ((start + offset, lanes) for offset in range(0, length, lanes))
        if count % lanes:
            yield count - lanes, lanes


def copy(
    code: Code,
    isa: Isa,
    target: tuple[Memory, Index],
    source: tuple[Memory, Index],
    count: Index,
    convert: Callable[[Expr], Expr] = lambda vector: vector,
) -> None:
    to, start = code.let(target[1]), code.let(source[1])
    for at, lanes in _cover(code, count, full_lanes(isa, target[0].dtype)):
        code.store(target[0], to + at, convert(code.load(source[0], start + at, lanes)))


def fill(code: Code, isa: Isa, target: tuple[Memory, Index], count: Index, value: float) -> None:
    memory, to = target[0], code.let(target[1])
    number = float(value) if dtypes.is_float(memory.dtype) else int(value)
    for at, lanes in _cover(code, count, full_lanes(isa, memory.dtype)):
        code.store(memory, to + at, v.const(number, memory.dtype, lanes))
