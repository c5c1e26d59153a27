"""Running sums, products, maxima and minima, and writing them through an epilogue."""

from tvm_tflite_ext.base.arithmetic import power_of_two_from
from tvm_tflite_ext.ir.primitives import neutral_value
from tvm_tflite_ext.kernels.blocks.elements import Origin, Writer, natural_lanes, spans_along
from tvm_tflite_ext.kernels.isa.bundles import filled
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Register
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Expr, Vector

# How many totals a kernel should keep at once, so that none waits for the one before.
SIDE_BY_SIDE = 4


def combine(kind: str, total: Vector, x: Vector) -> Vector:
    """For max and min, `total` stays where `x` is NaN."""
    if kind == "max":
        return tirx.Select(tirx.LT(total, x), x, total)
    if kind == "min":
        return tirx.Select(tirx.LT(x, total), x, total)
    return v.wrapping(tirx.Add if kind == "sum" else tirx.Mul, total, x)


def across_lanes(code: Code, kind: str, total: Vector) -> Expr:
    """The lanes, which are a power of two, combined into one."""
    total = code.let(total)
    while v.lanes_of(total) > 1:
        halves = code.let_all(v.split(total, v.lanes_of(total) // 2))
        total = code.let(combine(kind, *halves))
    return total


def first_lanes(vector: Vector, count: int, others: Vector) -> Vector:
    """`count` lanes of `vector`, and the rest from `others`."""
    lanes = v.lanes_of(vector)
    if count == lanes:
        return vector
    return v.shuffle([vector, others], [*range(count), *range(lanes + count, 2 * lanes)])


class Totals:
    """`count` vectors in registers."""

    def __init__(self, code: Code, kind: str, dtype: str, count: int, lanes: int) -> None:
        self._kind = kind
        self.neutral = v.const(neutral_value(kind, dtype), dtype, lanes)
        self._registers = [Register(code, self.neutral) for _ in range(count)]

    def add(self, bundle: Bundle) -> None:
        """To as many of the totals, from the first, as there are vectors."""
        for register, x in zip(self._registers, bundle, strict=False):
            register.set(combine(self._kind, register.get(), x))

    def values(self) -> Bundle:
        return [register.get() for register in self._registers]


def write_totals(writer: Writer, origin: Origin, count: int, totals: Bundle, axis: int) -> None:
    """`count` neighbours along an axis. Totals of bytes have more lanes than an epilogue takes."""
    lanes = min(natural_lanes(writer.isa, writer.function.formula), v.lanes_of(totals[0]))
    pieces = (writer.code.let(piece) for total in totals for piece in v.split(total, lanes))
    writer.write(origin, spans_along(len(origin), count, lanes, axis), lanes, pieces)


def sum_each(code: Code, vectors: Bundle) -> Vector:
    """A lane for the sum of each vector. Their lanes are a power of two."""

    def halved(vector: Vector) -> Vector:
        return code.let(tirx.Add(*v.split(vector, v.lanes_of(vector) // 2)))

    def paired(a: Vector, b: Vector) -> Vector:
        lanes = v.lanes_of(a)
        evens, odds = (v.shuffle([a, b], range(first, 2 * lanes, 2)) for first in (0, 1))
        return code.let(tirx.Add(evens, odds))

    if v.lanes_of(vectors[0]) < len(vectors):
        return v.join([across_lanes(code, "sum", vector) for vector in vectors])
    count = len(vectors)
    vectors = filled(vectors, power_of_two_from(count))
    while v.lanes_of(vectors[0]) > len(vectors):
        vectors = list(map(halved, vectors))
    while len(vectors) > 1:
        vectors = list(map(paired, vectors[::2], vectors[1::2]))
    return v.part(vectors[0], 0, count)
