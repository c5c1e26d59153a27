"""Operations on whole tensors. Each has its own geometry, and sees its operands as flat arrays.

A `Size` may vary, and may then be zero in a run. Tensors are dense at their actual sizes.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import Blame
from tvm_tflite_ext.base.sizes import (
    Size,
    Symbol,
    Varying,
    fixed,
    highest,
    is_at_most,
    product,
    symbols_in,
    total,
)
from tvm_tflite_ext.ir import functions
from tvm_tflite_ext.ir.access import Access, dense_strides, regroup
from tvm_tflite_ext.ir.evaluate import evaluate
from tvm_tflite_ext.ir.formula import Element, Formula


class Primitive:
    """`signatures` says what each kind takes and gives, and the schedule how it runs."""

    @property
    def label(self) -> str:
        return type(self).__name__.lower()

    @property
    def symbols(self) -> list[Symbol]:
        """Those that its sizes depend on."""
        return symbols_in(*_varying_in(tuple(vars(self).values())))

    @property
    def multiply_accumulates(self) -> Size:
        return 0

    def fold(self, arrays: Sequence[Array]) -> Array | None:
        """The result for constant operands and fixed sizes, or None to leave it for run time."""
        return None


def _varying_in(fields: tuple[object, ...]) -> Iterator[Varying]:
    for field in fields:
        if isinstance(field, Varying):
            yield field
        elif isinstance(field, tuple):
            yield from _varying_in(field)


@dataclass(frozen=True)
class Map(Primitive):
    """A formula at every position of `shape`. Slices, transposes and broadcasts only copy."""

    shape: Shape
    formula: Formula
    accesses: tuple[Access, ...]

    @staticmethod
    def copy(shape: Shape, dtype: str) -> Map:
        return Map(shape, Formula.trace(lambda x: x, [dtype]), (Access(dense_strides(shape)),))

    def regrouped(self, shape: Shape, tabled: Collection[int] = ()) -> Map | None:
        """The same map over another shape of the same size, if its accesses allow that."""
        accesses = []
        for access in self.accesses:
            regrouped = regroup(self.shape, access, shape, tabled)
            if regrouped is None:
                return None
            accesses.append(regrouped)
        return Map(shape, self.formula, tuple(accesses))

    def fold(self, arrays: Sequence[Array]) -> Array:
        operands = [
            access.read(array, self.shape)
            for access, array in zip(self.accesses, arrays, strict=True)
        ]
        return np.broadcast_to(evaluate(self.formula, *operands), tuple(map(fixed, self.shape)))


class Jump(NamedTuple):
    """One operand of a map is read `stride` further on for each unit of another, the `indices`.

    Those are int32, read without tables, and clamped to lie below `extent`, which is never zero.
    """

    operand: int
    indices: int
    extent: Size
    stride: Size


@dataclass(frozen=True)
class IndexedMap(Primitive):
    """A map with gathers folded into it. Only the last pass makes one."""

    function: Map
    jumps: tuple[Jump, ...]

    @property
    def label(self) -> str:
        return self.function.label

    @property
    def symbols(self) -> list[Symbol]:
        return list(dict.fromkeys([*self.function.symbols, *super().symbols]))


@dataclass(frozen=True)
class Concatenate(Primitive):
    """Each of `rows` output rows holds one row of every operand, whose lengths are `widths`."""

    rows: Size
    widths: Shape

    def fold(self, arrays: Sequence[Array]) -> Array:
        return np.concatenate([array.reshape(self.rows, -1) for array in arrays], 1)


@dataclass(frozen=True)
class Pad(Primitive):
    """Surrounds a tensor of `shape` with `value`. `before` and `after` have a width per axis."""

    shape: Shape
    before: Shape
    after: Shape
    value: float

    @property
    def padded_shape(self) -> Shape:
        return tuple(map(total, zip(self.before, self.shape, self.after, strict=True)))

    def fold(self, arrays: Sequence[Array]) -> Array:
        widths = list(zip(map(fixed, self.before), map(fixed, self.after), strict=True))
        return np.pad(arrays[0].reshape(self.shape), widths, constant_values=self.value)


@dataclass(frozen=True)
class Gather(Primitive):
    """Picks `count` slices along the middle of [outer, extent, inner], by clamped int32 indices."""

    outer: Size
    extent: Size
    inner: Size
    count: Size

    def fold(self, arrays: Sequence[Array]) -> Array:
        source, indices = arrays
        slices = source.reshape(self.outer, self.extent, self.inner)
        return slices.take(indices.reshape(-1), axis=1, mode="clip")


@dataclass(frozen=True)
class Scatter(Primitive):
    """Combines `count` updates, in order, into the rows of [extent, inner] that int32 indices name.

    The operands are the initial rows, the indices and the updates. `kind` is a reduction or "set".
    An index outside the rows is skipped.
    """

    kind: str
    extent: Size
    inner: Size
    count: Size

    def fold(self, arrays: Sequence[Array]) -> Array | None:
        if self.kind != "set":
            return None
        initial, indices, updates = (array.reshape(-1) for array in arrays)
        rows = initial.reshape(fixed(self.extent), fixed(self.inner)).copy()
        is_inside = (indices >= 0) & (indices < len(rows))
        rows[indices[is_inside]] = updates.reshape(len(indices), fixed(self.inner))[is_inside]
        return rows


@dataclass(frozen=True)
class Reduce(Primitive):
    """The sum, prod, max or min along the middle axis of `shape`. max and min pass over NaN."""

    kind: str
    outer: Size
    extent: Size
    inner: Size
    # Here and below: float terms are taken one after the other, and each step is rounded.
    in_order: bool = False

    @property
    def shape(self) -> Shape:
        return self.outer, self.extent, self.inner

    def fold(self, arrays: Sequence[Array]) -> Array:
        function = {"sum": np.add, "prod": np.multiply, "max": np.fmax, "min": np.fmin}[self.kind]
        terms = arrays[0].reshape(self.shape)
        neutral = neutral_value(self.kind, terms.dtype.name)
        with np.errstate(all="ignore"):
            return function.reduce(terms, 1, terms.dtype, initial=neutral)


def neutral_value(kind: str, dtype: str) -> int | float:
    low, high = dtypes.finite_range(dtype)
    return {"sum": 0, "prod": 1, "max": low, "min": high}[kind]


class Sweep(NamedTuple):
    """How a window moves along one spatial axis: `size` inputs, padded `before`, give `output`."""

    size: Size
    output: Size
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: Size = 0

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def span(self, outputs: Size) -> Size:
        """How many padded input positions that many consecutive outputs cover."""
        return (outputs - 1) * self.stride + self.reach

    @property
    def after(self) -> Size:
        """The padding at the end. It is negative where the last inputs are left over."""
        return self.span(self.output) - self.before - self.size

    @property
    def is_padded(self) -> bool:
        """Whether it is in any run."""
        return highest(self.before) > 0 or not is_at_most(self.span(self.output), self.size)


@dataclass(frozen=True)
class Window(Primitive):
    """A window sliding over a [batch, y.size, x.size, channels] tensor."""

    batch: Size
    y: Sweep
    x: Sweep
    channels: int

    @property
    def input_shape(self) -> Shape:
        return self.batch, self.y.size, self.x.size, self.channels

    @property
    def output_shape(self) -> Shape:
        return self.batch, self.y.output, self.x.output, self.output_channels

    @property
    def output_channels(self) -> int:
        return self.channels

    @property
    def terms(self) -> int:
        """How many inputs go into one result."""
        return self.y.taps * self.x.taps

    @property
    def pixels(self) -> Size:
        return self.batch * self.y.output * self.x.output


@dataclass(frozen=True)
class Pool(Window):
    """Each window's max in the operand's type, or sum in float32 or int32, without the padding."""

    kind: str


@dataclass(frozen=True)
class Filter(Window):
    """bias + sum((x - input_zero) * (weights - weight_zero)), in the bias's type.

    The operands are x, weights and bias. If `rescaled`, a multiplier and a shift follow, for each
    channel or for all, and the result goes through `rescale`. `rectified` promises that the
    rounding of negative results cannot show.
    """

    input_zero: int
    weight_zero: int
    rescaled: bool
    rectified: bool
    in_order: bool

    @property
    def multiply_accumulates(self) -> Size:
        return self.pixels * self.output_channels * self.terms


@dataclass(frozen=True)
class Convolution(Filter):
    """Weights are [filters, y.taps, x.taps, channels / groups]."""

    filters: int
    groups: int

    @property
    def output_channels(self) -> int:
        return self.filters

    @property
    def terms(self) -> int:
        return self.y.taps * self.x.taps * (self.channels // self.groups)


@dataclass(frozen=True)
class Depthwise(Filter):
    """Weights are [y.taps, x.taps, channels]."""


@dataclass(frozen=True)
class MatMul(Primitive):
    """[batch, rows, depth] less `left_zero` times [batch, depth, columns] less `right_zero`."""

    batch: Size
    rows: Size
    depth: Size
    columns: Size
    left_zero: int
    right_zero: int
    in_order: bool = False

    @property
    def multiply_accumulates(self) -> Size:
        return product((self.batch, self.rows, self.depth, self.columns))


@dataclass(frozen=True)
class ScaledProduct(Primitive):
    """Rows times quantized weights, whose depth is `blocks` of `block_size`.

    The operands are int8 or float32 [rows, depth] inputs, int8 or int16 [filters, depth] weights,
    their [filters, blocks] scales, and as many zero points if it `has_zeros`. The result is the sum
    over the blocks of (sum(x * weights) - zero * sum(x)) * scale, in the float type `dtype`.

    `passes/half_precision.py` also gives it int16 or float16 inputs and weights. Those are scaled
    so that no sum can leave int32 or float16.
    """

    rows: Size
    filters: int
    blocks: int
    block_size: int
    dtype: str = "float32"
    has_zeros: bool = False
    in_order: bool = False

    @property
    def depth(self) -> int:
        return self.blocks * self.block_size

    @property
    def multiply_accumulates(self) -> Size:
        return self.rows * self.filters * self.depth

    def fold(self, arrays: Sequence[Array]) -> Array:
        x, weights = (array.reshape(-1, self.blocks, self.block_size) for array in arrays[:2])
        scales, *zeros = (array.reshape(self.filters, self.blocks) for array in arrays[2:])
        sum_type = np.float32 if x.dtype == np.float32 else np.int64
        result = np.zeros((len(x), self.filters), self.dtype)
        for block in range(self.blocks):
            inputs = x[:, block].astype(sum_type)
            terms = np.dot(inputs, weights[:, block].T).astype(self.dtype)
            if zeros:
                terms -= zeros[0][:, block] * inputs.sum(1, keepdims=True).astype(self.dtype)
            result += terms * scales[:, block]
        return result


@dataclass(frozen=True)
class Softmax(Primitive):
    """The softmax of `beta` times each of `rows` float32 rows.

    If it is `exact`, it rounds as LiteRT's reference does. Otherwise any order of rounding will do.
    """

    rows: Size
    extent: Size
    beta: float = 1
    exact: bool = False

    def power(self, logit: Element, top: Element, is_rough: bool = False) -> Element:
        """The share of a logit before the division, where `top` is the largest in its row."""
        exponent = logit - top if self.beta == 1 else (logit - top) * self.beta
        if self.exact:
            return functions.rounded_exp(exponent)
        if self.beta < 0:
            return functions.exp(exponent)
        return functions.exp_of_negative(exponent, is_rough)

    def fold(self, arrays: Sequence[Array]) -> Array:
        logits = arrays[0].reshape(fixed(self.rows), fixed(self.extent))
        tops = np.fmax.reduce(logits, 1, keepdims=True)
        powers = evaluate(Formula.trace(self.power, ["float32"] * 2), logits, tops)
        with np.errstate(all="ignore"):
            return powers / powers.cumsum(1)[:, -1:]


@dataclass(frozen=True)
class TopK(Primitive):
    """The int32 positions of each row's `count` largest values, falling. Ties keep their order."""

    rows: Size
    extent: Size
    count: Size


@dataclass(frozen=True)
class PartialSort(TopK):
    """The same, with ties as libstdc++'s `partial_sort` leaves them. `count` is never zero."""


@dataclass(frozen=True)
class Suppress(Primitive):
    """Non-maximum suppression of float32 [boxes, 4] corners by each row of [rows, boxes] scores.

    Gives the int32 positions of up to `count` boxes per row, best first, then -1.
    """

    rows: Size
    boxes: Size
    count: Size
    lowest_score: float
    highest_overlap: float


@dataclass(frozen=True)
class SoftSuppress(Primitive):
    """NON_MAX_SUPPRESSION_V5, whose sigma may be zero. Ties fall as in libstdc++'s heap.

    The float32 operands are [boxes, 4] corners, the scores, and a vector of the overlap that
    suppresses, the score to exceed, and sigma. The int32 result is [2, count]: the positions of the
    kept boxes and then -1, and the bits of their last scores and then 0.
    """

    boxes: Size
    count: Size


@dataclass(frozen=True)
class Compact(Primitive):
    """The int32 positions of the true ones among `extent` bools, rising. There are `count`."""

    extent: Size
    count: Size


@dataclass(frozen=True)
class FirstEqual(Primitive):
    """For each of `count` int64 keys, the int32 position of the first key that equals it."""

    count: Size

    def fold(self, arrays: Sequence[Array]) -> Array:
        _, firsts, groups = np.unique(arrays[0], return_index=True, return_inverse=True)
        return firsts[groups].astype(np.int32)


@dataclass(frozen=True)
class Positions(Primitive):
    """0 to `count - 1`, as int32. It has no operand."""

    count: Size

    def fold(self, arrays: Sequence[Array]) -> Array:
        return np.arange(fixed(self.count), dtype=np.int32)


@dataclass(frozen=True)
class Sizes(Primitive):
    """These sizes, as int32. It has no operand."""

    values: Shape


@dataclass(frozen=True)
class SetSize(Primitive):
    """Gives a symbol the value of its one int32. Outside the symbol's bounds, that ends the run.

    It has no result, and no later step moves before it. It may take STATUS as a last operand, so
    that a check that failed earlier is the one reported. `Expect` is the same in all this.
    """

    symbol: Symbol
    message: str
    blame: Blame = "inputs"


@dataclass(frozen=True)
class Expect(Primitive):
    """Ends the run unless `size` is at most zero. Later steps rely on that."""

    size: Size
    message: str
    blame: Blame = "inputs"


@dataclass(frozen=True)
class ReadState(Primitive):
    """A state's value when a run starts. Its operand is the initial value."""

    key: str


@dataclass(frozen=True)
class WriteState(Primitive):
    """A state's value when a run ends. The state STATUS indexes `messages` from one."""

    key: str
    messages: tuple[str, ...] = ()


@dataclass(frozen=True)
class Report(Primitive):
    """For TVM's own executors: raises the message that STATUS names, unless that is zero.

    Relay hands it STATUS as an operand. Relax hands it a size, which a GPU's host can read too.
    """

    messages: tuple[str, ...]

    @property
    def status(self) -> Symbol:
        return Symbol(STATUS, 0, len(self.messages))

    @property
    def symbols(self) -> list[Symbol]:
        return [self.status]


# The state that holds the number of the first failed run-time check, or zero.
STATUS = "status"
# The int64 state from which random operators without a seed draw. Each start gives it a new value.
SEED = "seed"
