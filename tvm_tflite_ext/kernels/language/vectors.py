"""TIR vector expressions: their types, constants, shuffles and intrinsics."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tvm import ir

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.kernels.language import tir
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Expr, Extent, Type, Vector
from tvm_tflite_ext.kernels.language.variables import as_index

_PART_BYTES = 16


class _Description(NamedTuple):
    name: str
    element: str
    lanes: int
    # Held so that no other type can take its address.
    original: Type


# By address, since reading or hashing a type is slow. TVM interns types.
_DESCRIPTIONS: dict[int, _Description] = {}


def _describe(vector: Vector) -> _Description:
    original = tir.type_of(vector)
    address = original.__chandle__()
    if address not in _DESCRIPTIONS:
        name = str(original.dtype)
        element, _, lanes = name.partition("x")
        _DESCRIPTIONS[address] = _Description(name, element, int(lanes or 1), original)
    return _DESCRIPTIONS[address]


def type_of(vector: Vector) -> str:
    return _describe(vector).name


def element_of(vector: Vector) -> str:
    return _describe(vector).element


def lanes_of(vector: Vector) -> int:
    return _describe(vector).lanes


def vector_type(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


def splat(scalar: Expr, lanes: int) -> Vector:
    return scalar if lanes == 1 else tirx.Broadcast(scalar, lanes)


@functools.lru_cache(maxsize=4096)
def _integer(value: int, dtype: str) -> Expr:
    return tirx.const(value, dtype)


def const(value: float, dtype: str, lanes: int = 1) -> Vector:
    if dtype == "uint64" and value >= 2**63:
        return bits(const(value - 2**64, "int64", lanes), dtype)
    # Floats are not cached, since 0.0 and -0.0 are one key.
    scalar = _integer(value, dtype) if isinstance(value, int) else tirx.const(value, dtype)
    return splat(scalar, lanes)


def like(vector: Vector, value: float) -> Vector:
    """A constant of the vector's type."""
    description = _describe(vector)
    return const(value, description.element, description.lanes)


def const_vector(array: Array) -> Vector:
    return join([const(value, array.dtype.name) for value in array.tolist()])


def index_expr(extent: Extent) -> Expr:
    index = as_index(extent)
    return _integer(index, "int32") if isinstance(index, int) else index


def cast(vector: Vector, dtype: str) -> Vector:
    description = _describe(vector)
    if description.element == dtype:
        return vector
    return tirx.Cast(vector_type(dtype, description.lanes), vector)


def lanes_as(vector: Vector, dtype: str) -> int:
    """How many lanes of `dtype` are as wide as the vector."""
    description = _describe(vector)
    return description.lanes * dtypes.item_size(description.element) // dtypes.item_size(dtype)


def bits(vector: Vector, dtype: str) -> Vector:
    """The same bits as lanes of another type."""
    if element_of(vector) == dtype:
        return vector
    lanes = lanes_as(vector, dtype)
    scalar = vector.value if isinstance(vector, tirx.Broadcast) else vector
    if isinstance(scalar, tirx.IntImm) and not scalar.value:
        return const(0, dtype, lanes)  # TVM takes a reinterpreted zero for a null pointer.
    return tirx.reinterpret(vector_type(dtype, lanes), vector)


def is_nonzero(vector: Vector) -> Vector:
    return tirx.NE(vector, like(vector, 0))


def shuffle(vectors: Sequence[Vector], picks: Iterable[int]) -> Vector:
    """Lanes by their position in the vectors laid end to end."""
    picks = list(picks)
    available = sum(map(lanes_of, vectors))
    if len(vectors) == 1 and picks == list(range(available)):
        return vectors[0]
    if available == 1:
        return splat(vectors[0], len(picks))
    # TIR's shuffle cannot give more lanes than it is given.
    repeats = ceil_div(len(picks), available)
    return tirx.Shuffle(list(vectors) * repeats, picks)


def part(vector: Vector, start: int, count: int) -> Vector:
    return shuffle([vector], range(start, start + count))


def split(vector: Vector, lanes: int) -> Bundle:
    return [part(vector, start, lanes) for start in range(0, lanes_of(vector), lanes)]


def join(vectors: Sequence[Vector]) -> Vector:
    if len(vectors) == 1:
        return vectors[0]
    return shuffle(vectors, range(sum(map(lanes_of, vectors))))


def repeat_to(vector: Vector, lanes: int) -> Vector:
    """Fill spare lanes with copies, which are as safe to compute on as the originals."""
    available = lanes_of(vector)
    if available == lanes:
        return vector
    return shuffle([vector], [lane % available for lane in range(lanes)])


def interleave(vectors: Sequence[Vector]) -> Vector:
    """The first lane of every vector, then the second of every vector, and so on."""
    lanes = lanes_of(vectors[0])
    picks = [which * lanes + lane for lane in range(lanes) for which in range(len(vectors))]
    return shuffle(vectors, picks)


def transposed(rows: Sequence[Vector], settle: Callable[[Vector], Vector]) -> Bundle:
    """A square matrix of groups of lanes, whose side is a power of two, about its diagonal.

    Parts of 128 bits change places first, and then the groups within each part, which is what the
    CPUs' instructions can do. Each shuffle's result passes through `settle`.
    """
    result, lanes = list(rows), lanes_of(rows[0])
    group = lanes // len(rows)
    part = min(max(_PART_BYTES // dtypes.item_size(element_of(rows[0])), group), lanes)
    width = lanes // 2
    while width >= part:
        step = width // group
        upper = [lane + lanes - width if lane // width % 2 else lane for lane in range(lanes)]
        lower = [pick + width for pick in upper]
        for top in (row for row in range(len(rows)) if not row & step):
            pair = result[top], result[top + step]
            result[top], result[top + step] = (settle(shuffle(pair, at)) for at in (upper, lower))
        width //= 2

    # The lower halves of two parts, interleaved group by group.
    low = [
        start + first + source + lane
        for start in range(0, lanes, part)
        for first in range(0, part // 2, group)
        for source in (0, lanes)
        for lane in range(group)
    ]
    high, side = [pick + part // 2 for pick in low], part // group
    for _ in range(side.bit_length() - 1):
        tops = (row for row in range(len(rows)) if row % side < side // 2)
        pairs = [(result[top], result[top + side // 2]) for top in tops]
        result = [settle(shuffle(pair, picks)) for pair in pairs for picks in (low, high)]
    return result


@functools.cache
def _parts_of_call(name: str, result_type: str) -> tuple[tir.Node, Expr, Type]:
    """Looking up an intrinsic takes longer than calling it."""
    empty = tirx.call_llvm_pure_intrin(result_type, name)
    return empty.op, empty.args[0], empty.ty


def intrinsic(name: str, dtype: str, lanes: int, *args: Vector) -> Vector:
    op, number, result_type = _parts_of_call(name, vector_type(dtype, lanes))
    # Six times as fast as `ir.Call`, which imports three modules each time.
    return ir._ffi_api.Call(result_type, op, [number, *args], None, [], None)


def lanewise(name: str, *args: Vector) -> Vector:
    """An intrinsic whose result has the type of its first argument."""
    return intrinsic(name, element_of(args[0]), lanes_of(args[0]), *args)


def sum_of_lanes(vector: Vector) -> Expr:
    dtype = element_of(vector)
    if lanes_of(vector) == 1:
        return vector
    if dtypes.is_float(dtype):
        return intrinsic("llvm.vector.reduce.fadd", dtype, 1, const(0, dtype), vector)
    return intrinsic("llvm.vector.reduce.add", dtype, 1, vector)


def in_any_lane(flags: Vector) -> Expr:
    return flags if lanes_of(flags) == 1 else intrinsic("llvm.vector.reduce.or", "bool", 1, flags)


def wrapping(operation: Callable[[Vector, Vector], Vector], a: Vector, b: Vector) -> Vector:
    """Add, Sub or Mul that wraps.

    TVM tells LLVM that integers of 32 bits or more never overflow, signed or not. So this works at
    twice the width, and LLVM narrows it again.
    """
    dtype = element_of(a)
    width = 8 * dtypes.item_size(dtype)
    if dtypes.is_float(dtype) or width < 32:
        return operation(a, b)
    signed, wide = f"int{width}", f"int{2 * width}"
    result = operation(cast(bits(a, signed), wide), cast(bits(b, signed), wide))
    return bits(cast(result, signed), dtype)


def fenced(vector: Vector) -> Vector:
    """The same floats, which neither TVM nor LLVM may merge with the arithmetic around them."""
    return lanewise("llvm.arithmetic.fence", vector)


def rounded_product(a: Vector, b: Vector) -> Vector:
    """Without the fence, LLVM would fuse a float product with an addition and round once."""
    return fenced(tirx.Mul(a, b))


def add_product(total: Vector, a: Vector, b: Vector, in_order: bool) -> Vector:
    """total + a * b in floats. Unless `in_order`, the product need not be rounded by itself."""
    if in_order:
        return tirx.Add(total, rounded_product(a, b))
    return lanewise("llvm.fmuladd", a, b, total)


def within(vector: Vector, low: int | None, high: int | None) -> Vector:
    """Clamp integers, leaving out the sides that their type already keeps."""
    lowest, highest = dtypes.finite_range(element_of(vector))
    if low is not None and low > lowest:
        vector = tirx.Max(vector, like(vector, low))
    if high is not None and high < highest:
        vector = tirx.Min(vector, like(vector, high))
    return vector
