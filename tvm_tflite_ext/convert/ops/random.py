"""Random numbers, from the same Philox 4x32-10 streams as LiteRT's.

The place in a stream is a state of the model.
"""

import math
import zlib
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.sizes import Size, product
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require, require_rank
from tvm_tflite_ext.convert.ops.idioms import count_up, cut_axis
from tvm_tflite_ext.convert.ops.reductions.reduction import running_sums
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.spans import Span
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import count_in, expect_at_most, from_size, shape_in
from tvm_tflite_ext.ir.formula import Element, maximum, where
from tvm_tflite_ext.ir.primitives import SEED
from tvm_tflite_ext.model.check import check_shape

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_WORD = 0xFFFFFFFF
# MULTINOMIAL reserves this many blocks of the stream for every four samples.
_RESERVED_BLOCKS = 2048


class _Words(NamedTuple):
    """The 32-bit words at a stream's even and odd places, each in an int64."""

    even: Value
    odd: Value


class _Seeds(NamedTuple):
    key: int
    # An int64 scalar.
    stream: Value


def _philox(counter: Element, key: int, stream: Element) -> list[Element]:
    """One block: four 32-bit words, each in an int64."""
    a, b = counter & _WORD, counter >> 32
    c, d = stream & _WORD, stream >> 32 & _WORD
    for done in range(_ROUNDS):
        low_key = (key + done * _KEY_STEPS[0]) & _WORD
        high_key = ((key >> 32) + done * _KEY_STEPS[1]) & _WORD
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        mixed = [(second >> 32) ^ b ^ low_key, second, (first >> 32) ^ d ^ high_key, first]
        a, b, c, d = (word & _WORD for word in mixed)
    return [a, b, c, d]


def _seeds(builder: Builder, node: Node) -> _Seeds:
    """LiteRT cuts them to 32 bits. Without any, an operator takes the system's and its own key."""
    key, stream = np.array([node.option("seed"), node.option("seed2")]).astype(np.int32).tolist()
    if key or stream:
        return _Seeds(key, builder.constant(stream, "int64"))
    own_key = zlib.crc32(node.label.encode())
    return _Seeds(own_key, builder.state(SEED, np.zeros((), np.int64)))


def _draw(builder: Builder, node: Node, pairs: Size, advance: Size, unit: int = 1) -> _Words:
    """The next pairs of words. Each run moves the stream on by `advance * unit` blocks."""
    start = builder.state(node.label, np.zeros((), np.int64))
    seeds = _seeds(builder, node)
    blocks = from_size(builder, advance, "int64")
    builder.set_state(
        node.label, builder.map(lambda block, count: block + count * unit, start, blocks)
    )

    def words(parity: int) -> Value:
        def word(first_block: Element, stream: Element, pair: Element) -> Element:
            block = _philox(first_block + (pair >> 1).astype("int64"), seeds.key, stream)
            return where((pair & 1).equals(0), block[parity], block[parity + 2])

        return builder.map(word, start, seeds.stream, count_up(builder, pairs))

    return _Words(words(0), words(1))


def _fraction32(word: Element) -> Element:
    """Make a number in [0, 1) by taking the bits as the mantissa of one in [1, 2)."""
    return (word & 0x7FFFFF | 127 << 23).astype("int32").view("float32") - 1


def _fraction64(high: Element, low: Element) -> Element:
    return ((high & 0xFFFFF) << 32 | low | 1023 << 52).view("float64") - 1


@builtin("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", inputs=1, types=("int32",))
def random(builder: Builder, node: Node) -> Value:
    shape = shape_in(builder, node.input(0))
    check_shape(shape)
    require(node.output.type == "float32", f"its output must be float32, but is {node.output.type}")
    size = product(shape)
    words = _draw(builder, node, ceil_div(size, 2), advance=ceil_div(size, 4))
    even, odd = builder.map(_fraction32, words.even), builder.map(_fraction32, words.odd)
    if node.name == "RANDOM_STANDARD_NORMAL":
        even, odd = _box_muller(builder, even, odd)
    numbers = builder.reshape(builder.stack([even, odd], 1), (-1,))
    return builder.reshape(builder.cut(numbers, Span(0, size)), shape)


def _box_muller(builder: Builder, first: Value, second: Value) -> list[Value]:
    """Make two normal numbers from two uniform ones."""
    radius = builder.map(lambda u: (maximum(u, 1e-7).call("log") * -2).call("sqrt"), first)
    return [
        builder.map(lambda r, u: (u * math.tau).call(wave) * r, radius, second)
        for wave in ("sin", "cos")
    ]


@builtin("MULTINOMIAL", inputs=2, types=("float32",))
def multinomial(builder: Builder, node: Node) -> Value:
    logits, dtype = node.input(0), node.output.type
    require_rank(logits, 2)
    batch, classes = logits.shape
    count = count_in(builder, node.input(1), batch)
    expect_at_most(builder, 1, classes, "it needs at least one class")
    require(dtype in dtypes.INDICES, f"its output must be int32 or int64, but is {dtype}")

    def weight(logit: Element, top: Element) -> Element:
        return (logit.astype("float64") - top.astype("float64")).call("exp")

    logits = builder.map(lambda e: where(abs(e) < np.inf, e, -np.inf), logits)
    weights = builder.map(weight, logits, builder.reduce("max", logits, [1]))
    bounds = builder.reshape(running_sums(builder, weights, 1), (batch, 1, classes))
    totals = cut_axis(builder, bounds, 2, Span(classes - 1, 1))
    words = _draw(builder, node, batch * count, batch * ceil_div(count, 4), _RESERVED_BLOCKS)
    fractions = builder.map(_fraction64, *words)
    points = builder.map(Element.__mul__, builder.reshape(fractions, (batch, count, 1)), totals)
    passed = builder.map(lambda point, bound: (bound <= point).astype(dtype), points, bounds)
    return builder.reduce("sum", passed, [2], keep_dims=False)
