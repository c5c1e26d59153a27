"""Running sums, products, maxima and minima, and writing them through an epilogue."""

from tvm_tflite_ext.base.arithmetic import power_of_two_from
from tvm_tflite_ext.ir.primitives import neutral_value
from tvm_tflite_ext.kernels.blocks.elements import Origin, Writer, natural_lanes, spans_along
from tvm_tflite_ext.kernels.isa.bundles import filled
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Register
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Vector

# How many totals a kernel should keep at once, so that none waits for the one before.
SIDE_BY_SIDE = 4


def combine(kind: str, total: Vector, x: Vector) -> Vector:
    """For max and min, `total` stays where `x` is NaN."""
    if kind == "max":
        return tirx.Select(tirx.LT(total, x), x, total)
    if kind == "min":
        return tirx.Select(tirx.LT(x, total), x, total)
    return v.wrapping(tirx.Add if kind == "sum" else tirx.Mul, total, x)


def across_lanes(code: Code, kind: str, *totals: Vector) -> Vector:
    """A lane for each vector, which holds its lanes combined. Those are a power of two."""
    width = v.lanes_of(totals[0])
    if len(totals) > width:
        return v.join([across_lanes(code, kind, total) for total in totals])
    vectors = code.let_all(filled(list(totals), power_of_two_from(len(totals))))
    # Each round halves the lanes that a total has, so that two vectors become one.
    while width > 1:
        pairs = [vectors[first : first + 2] for first in range(0, len(vectors), 2)]
        lanes, width = sum(map(v.lanes_of, pairs[0])), width // 2
        halves = [[lane for lane in range(lanes) if lane // width % 2 == half] for half in (0, 1)]
        sides = ([code.let(v.shuffle(pair, picks)) for picks in halves] for pair in pairs)
        vectors = code.let_all(combine(kind, lower, upper) for lower, upper in sides)
    return v.part(vectors[0], 0, len(totals))


def first_lanes(vector: Vector, count: int, others: Vector) -> Vector:
    """`count` lanes of `vector`, and the rest from `others`."""
    lanes = v.lanes_of(vector)
    if count == lanes:
        return vector
    return v.shuffle([vector, others], [*range(count), *range(lanes + count, 2 * lanes)])


class Totals:
    """`count` vectors in registers."""

    def __init__(self, code: Code, kind: str, dtype: str, count: int, lanes: int) -> None:
        self._code, self._kind = code, kind
        self.neutral = v.const(neutral_value(kind, dtype), dtype, lanes)
        self._registers = [Register(code, self.neutral) for _ in range(count)]

    def add(self, bundle: Bundle) -> None:
        """To as many of the totals, from the first, as there are vectors."""
        for register, x in zip(self._registers, bundle, strict=False):
            register.set(combine(self._kind, register.get(), x))

    def values(self) -> Bundle:
        return [register.get() for register in self._registers]

    def combined(self) -> Vector:
        """All their lanes, as one number."""
        total, *others = self.values()
        for other in others:
            total = self._code.let(combine(self._kind, total, other))
        return across_lanes(self._code, self._kind, total)


def write_totals(writer: Writer, origin: Origin, count: int, totals: Bundle, axis: int) -> None:
    """`count` neighbours along an axis. Totals of bytes have more lanes than an epilogue takes."""
    lanes = min(natural_lanes(writer.isa, writer.function.formula), v.lanes_of(totals[0]))
    pieces = (writer.code.let(piece) for total in totals for piece in v.split(total, lanes))
    writer.write(origin, spans_along(len(origin), count, lanes, axis), lanes, pieces)
