"""Attention as one primitive. No converter makes it: `passes/attention.py` finds it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import Size, Symbol, fixed, product
from tvm_tflite_ext.ir.access import Access
from tvm_tflite_ext.ir.primitives import Map, Primitive

_Operand = TypeVar("_Operand")

# Up to this many queries, a kernel cannot fill its vectors with them.
FEW_QUERIES = 4
# The first two axes of each of an attention's maps.
BATCH, HEAD = 0, 1
# The masks hold the score of each key outside a row's reach at or below this.
REMOVED = -(2.0**13)
# The power of a score that lies this far below the highest is zero in float32.
_VANISHING_EXPONENT = 128


@dataclass(frozen=True)
class Operands(Generic[_Operand]):
    """Those that each of the maps reads."""

    query: Sequence[_Operand]
    key: Sequence[_Operand]
    value: Sequence[_Operand]
    masks: Sequence[_Operand]
    reach: Sequence[_Operand]


class Geometry(NamedTuple):
    batch: Size
    heads: int
    queries: Size
    keys: Size
    depth: int
    width: int

    def grid(self, rows: Size, columns: Size) -> Shape:
        return self.batch, self.heads, rows, columns


@dataclass(frozen=True)
class Attention(Primitive):
    """softmax(beta * scores(query @ key)) @ value, in float32 and in any order of rounding.

    Each map has a batch and a head axis, and then those below. Heads that share keys and values
    read the same elements. The maps' operands follow each other in this order.
    """

    # [queries, depth]
    query: Map
    # [depth, keys]
    key: Map
    # [keys, width]
    value: Map
    # [queries, keys]. Its first input is the product, and the others are masks.
    scores: Map
    # [queries, 2]: the first key that the masks leave, and the one past the last. It has a key.
    reach: Map | None
    # Where each of [batch, heads, queries, width] is stored.
    result: Access
    beta: float = 1
    # Whether its two products may round their operands to 16 bits.
    allows_shorts: bool = False

    @property
    def outweighs_removed(self) -> float:
        """Beside a score above this, a key outside the row's reach has a weight of zero."""
        return REMOVED + _VANISHING_EXPONENT / self.beta

    @property
    def geometry(self) -> Geometry:
        batch, heads, queries, depth = self.query.shape
        keys, width = self.value.shape[-2:]
        return Geometry(batch, fixed(heads), queries, keys, fixed(depth), fixed(width))

    @property
    def result_shape(self) -> Shape:
        return *self.query.shape[:-1], self.value.shape[-1]

    @property
    def symbols(self) -> list[Symbol]:
        maps = (self.query, self.key, self.value, self.scores, self.reach)
        found = [symbol for function in maps if function for symbol in function.symbols]
        return list(dict.fromkeys([*found, *super().symbols]))

    @property
    def multiply_accumulates(self) -> Size:
        """If the masks remove nothing."""
        geometry = self.geometry
        return product(self.scores.shape) * (geometry.depth + geometry.width)

    def split(self, operands: Sequence[_Operand]) -> Operands[_Operand]:
        counts = [len(function.accesses) for function in (self.query, self.key, self.value)]
        counts.append(len(self.scores.accesses) - 1)
        parts = []
        for count in counts:
            parts.append(operands[:count])
            operands = operands[count:]
        query, key, value, masks = parts
        return Operands(query, key, value, masks, reach=operands)
