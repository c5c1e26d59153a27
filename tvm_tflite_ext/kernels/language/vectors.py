"""TIR vector expressions. A vector of one lane is a scalar."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from tvm import tirx

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array

Expr: TypeAlias = Any
# A Python int where it is known at compile time, or else an int32 expression.
Index: TypeAlias = Any
# Vectors of equal type that go through the same operations, so that narrow types can share a register.
Bundle: TypeAlias = list[Expr]


# By address, since reading or hashing a type is slow. TVM interns types, and each entry keeps its own alive.
_TYPES: dict[int, tuple[str, str, int, Any]] = {}


def _parse(prim_type: Any) -> tuple[str, str, int, Any]:
    if (address := prim_type.__chandle__()) not in _TYPES:
        element, separator, count = (name := str(prim_type.dtype)).rpartition("x")
        _TYPES[address] = (
            (name, element, int(count), prim_type) if separator else (name, name, 1, prim_type)
        )
    return _TYPES[address]


def type_of(vector: Expr) -> str:
    return _parse(vector.ty)[0]


def element_of(vector: Expr) -> str:
    return _parse(vector.ty)[1]


def lanes_of(vector: Expr) -> int:
    return _parse(vector.ty)[2]


def vector_type(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


def splat(scalar: Expr, lanes: int) -> Expr:
    return scalar if lanes == 1 else tirx.Broadcast(scalar, lanes)


def const(value: Any, dtype: str, lanes: int = 1) -> Expr:
    if dtype == "uint64" and value >= 2**63:
        return bits(const(value - 2**64, "int64", lanes), dtype)
    return splat(tirx.const(value, dtype), lanes)


def like(vector: Expr, value: Any) -> Expr:
    return const(value, element_of(vector), lanes_of(vector))


def const_vector(array: Array) -> Expr:
    return join([const(value, array.dtype.name) for value in array.tolist()])


def index_expr(index: Index) -> Expr:
    return const(index, "int32") if isinstance(index, int) else index


def cast(vector: Expr, dtype: str) -> Expr:
    return (
        vector
        if element_of(vector) == dtype
        else tirx.Cast(vector_type(dtype, lanes_of(vector)), vector)
    )


def bits(vector: Expr, dtype: str) -> Expr:
    """The same bits as lanes of another type."""
    if element_of(vector) == dtype:
        return vector
    lanes = lanes_of(vector) * dtypes.item_size(element_of(vector)) // dtypes.item_size(dtype)
    scalar = vector.value if isinstance(vector, tirx.Broadcast) else vector
    if isinstance(scalar, tirx.IntImm) and not scalar.value:
        return const(0, dtype, lanes)  # TVM takes a reinterpreted zero for a null pointer.
    return tirx.reinterpret(vector_type(dtype, lanes), vector)


def shuffle(vectors: Sequence[Expr], picks: Iterable[int]) -> Expr:
    """Lanes by their position in the vectors laid end to end."""
    picks, total = list(picks), sum(map(lanes_of, vectors))
    if len(vectors) == 1 and picks == list(range(total)):
        return vectors[0]
    if total == 1:
        return splat(vectors[0], len(picks))
    # TIR's shuffle cannot give more lanes than it is given.
    return tirx.Shuffle(list(vectors) * -(-len(picks) // total), picks)


def part(vector: Expr, start: int, count: int) -> Expr:
    return shuffle([vector], range(start, start + count))


def split(vector: Expr, lanes: int) -> Bundle:
    return [part(vector, start, lanes) for start in range(0, lanes_of(vector), lanes)]


def join(vectors: Sequence[Expr]) -> Expr:
    return shuffle(vectors, range(sum(map(lanes_of, vectors))))


def repeat_to(vector: Expr, lanes: int) -> Expr:
    """Fill spare lanes with copies, which are as safe to compute on as the originals."""
    return shuffle([vector], (lane % lanes_of(vector) for lane in range(lanes)))


def interleave(vectors: Sequence[Expr]) -> Expr:
    lanes = lanes_of(vectors[0])
    return shuffle(
        vectors, (which * lanes + lane for lane in range(lanes) for which in range(len(vectors)))
    )


def intrinsic(name: str, dtype: str, lanes: int, *args: Expr) -> Expr:
    return tirx.call_llvm_pure_intrin(vector_type(dtype, lanes), name, *args)


def lanewise(name: str, *args: Expr) -> Expr:
    """An intrinsic whose result has the type of its first argument."""
    return intrinsic(name, element_of(args[0]), lanes_of(args[0]), *args)


def wrapping(operation: Any, a: Expr, b: Expr) -> Expr:
    """Add, Sub or Mul that wraps.

    TVM tells LLVM that integers of 32 bits or more never overflow, signed or not. So this works at twice the width,
    and LLVM narrows it again.
    """
    dtype = element_of(a)
    if dtypes.is_float(dtype) or dtypes.item_size(dtype) < 4:
        return operation(a, b)
    signed, wide = dtype.removeprefix("u"), f"int{16 * dtypes.item_size(dtype)}"
    return bits(
        cast(operation(cast(bits(a, signed), wide), cast(bits(b, signed), wide)), signed), dtype
    )


def least(a: Index, b: Index) -> Index:
    return (
        min(a, b)
        if isinstance(a, int) and isinstance(b, int)
        else tirx.Min(index_expr(a), index_expr(b))
    )


def greatest(a: Index, b: Index) -> Index:
    return (
        max(a, b)
        if isinstance(a, int) and isinstance(b, int)
        else tirx.Max(index_expr(a), index_expr(b))
    )


def is_below(index: Index, stop: int) -> Expr:
    """Whether 0 <= index < stop."""
    return tirx.And(
        tirx.LE(index_expr(0), index_expr(index)), tirx.LT(index_expr(index), index_expr(stop))
    )


def quotient(index: Index, divisor: int) -> Index:
    """Of an index that is not negative."""
    if isinstance(index, int) or divisor == 1:
        return index // divisor
    return cast(tirx.Div(cast(index, "uint32"), const(divisor, "uint32")), "int32")


def unravel(index: Index, sizes: Sequence[int]) -> list[Index]:
    """The coordinates of a position, which is not negative, in a grid."""
    coordinates: list[Index] = []
    for axis in reversed(range(len(sizes))):
        if sizes[axis] == 1:
            coordinates.append(0)
        elif all(size == 1 for size in sizes[:axis]):
            coordinates.append(index)
        elif isinstance(index, int):
            index, coordinate = divmod(index, sizes[axis])
            coordinates.append(coordinate)
        else:
            unsigned, size = cast(index, "uint32"), const(sizes[axis], "uint32")
            index, coordinate = (
                cast(divide(unsigned, size), "int32") for divide in (tirx.Div, tirx.Mod)
            )
            coordinates.append(coordinate)
    return coordinates[::-1]


def rounded_product(a: Expr, b: Expr) -> Expr:
    """Without the fence, LLVM would fuse a float product with an addition and round once."""
    return lanewise("llvm.arithmetic.fence", tirx.Mul(a, b))
