"""Copying and filling runs of elements."""

from collections.abc import Callable, Iterator

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.sizes import Varying
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.assembly import byte_copy, byte_fill
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import quotient
from tvm_tflite_ext.kernels.language.loops import Piece, chunks, leftover
from tvm_tflite_ext.kernels.language.memory import Place
from tvm_tflite_ext.kernels.language.types import Expr, Extent, Index, Vector

_UNROLLED_VECTORS = 4
_UNROLLED_BYTES = 32


def copy(
    code: Code,
    isa: Isa,
    target: Place,
    source: Place,
    count: Extent,
    convert: Callable[[Vector], Vector] | None = None,
) -> None:
    target_start = code.let(target.start)
    source_start = code.let(source.start)
    dtype = target.memory.dtype
    if isa.copies_by_words and convert is None:
        for offset, size in _stretches(code, count, dtype):
            address = target.memory.address(target_start + offset)
            code.inline(byte_copy(address, source.memory.address(source_start + offset), size))
        return
    for offset, lanes in _cover(code, isa, count, dtype):
        loaded = code.load(source.memory, source_start + offset, lanes)
        code.store(target.memory, target_start + offset, convert(loaded) if convert else loaded)


def fill(code: Code, isa: Isa, target: Place, count: Extent, value: float) -> None:
    start = code.let(target.start)
    dtype = target.memory.dtype
    number = float(value) if dtypes.is_float(dtype) else int(value)
    if isa.copies_by_words and dtype in dtypes.BYTES:
        for offset, size in _stretches(code, count, dtype):
            code.inline(byte_fill(target.memory.address(start + offset), int(value), size))
        return
    for offset, lanes in _cover(code, isa, count, dtype):
        code.store(target.memory, start + offset, v.const(number, dtype, lanes))


def _stretches(code: Code, count: Extent, dtype: str) -> Iterator[tuple[Index, int]]:
    """The first element of each, and its size in bytes."""
    if isinstance(count, int) and count <= 0:
        return
    item_size = dtypes.item_size(dtype)
    for start, length in chunks(code, count, _UNROLLED_BYTES // item_size):
        if not isinstance(start, int):
            code.keep_rolled()
        yield start, length * item_size


def _cover(code: Code, isa: Isa, count: Extent, dtype: str) -> Iterator[Piece]:
    """Vectors that cover a run without leaving it. The last may overlap the one before."""
    lanes = isa.lanes_for(dtypes.item_size(dtype))
    if lanes == 1:
        return _one_by_one(code, count)
    if isinstance(count, int):
        return _cover_known(code, count, lanes)
    return _cover_unknown(code, count, lanes)


def _one_by_one(code: Code, count: Extent) -> Iterator[Piece]:
    for offset in code.each(0, count):
        yield Piece(offset, 1)


def _cover_known(code: Code, count: int, lanes: int) -> Iterator[Piece]:
    if count <= 0:
        return
    while lanes > count:
        lanes //= 2
    rest = count % lanes
    for start, length in chunks(code, count - rest, _UNROLLED_VECTORS * lanes):
        for offset in range(0, length, lanes):
            yield Piece(start + offset, lanes)
    if rest:
        yield Piece(count - lanes, lanes)


def _cover_unknown(code: Code, count: Expr | Varying, lanes: int) -> Iterator[Piece]:
    length = code.let(count)
    with code.when(length >= lanes):
        for vector in code.each(0, quotient(length - 1, lanes)):
            yield Piece(vector * lanes, lanes)
        yield Piece(length - lanes, lanes)
    with code.otherwise():
        # A size can be short in every row, where a run that a kernel has cut is seldom so.
        if isinstance(count, Varying):
            yield from leftover(code, 0, count, lanes)
        else:
            yield from _one_by_one(code, length)
