"""Random numbers, from the same Philox 4x32-10 streams as LiteRT's. The place in a stream is the model's state."""

import math

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import Node, integer, integers, require, require_rank
from tvm_tflite_ext.convert.ops.reductions.reduction import running_sums
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element, maximum, where
from tvm_tflite_ext.model.check import check_shape

_MULTIPLIERS, _KEY_STEPS, _ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10
_WORD = 0xFFFFFFFF


def _philox(counter: Element, seed: int, seed2: int) -> list[Element]:
    """Four 32-bit words, each in an int64."""
    words = [
        counter & _WORD,
        counter >> 32,
        counter.like(seed2 & _WORD),
        counter.like(seed2 >> 32 & _WORD),
    ]
    for done in range(_ROUNDS):
        keys = [
            (part + done * step) & _WORD
            for part, step in zip((seed, seed >> 32), _KEY_STEPS, strict=True)
        ]
        first, second = words[0] * _MULTIPLIERS[0], words[2] * _MULTIPLIERS[1]
        words = [second >> 32 ^ words[1] ^ keys[0], second, first >> 32 ^ words[3] ^ keys[1], first]
        words = [word & _WORD for word in words]
    return words


def _word_pairs(
    builder: Builder, node: Node, count: int, advance: int | None = None
) -> list[Value]:
    """The stream's even words and its odd ones, `count` of each. A run moves on by `advance` blocks, or those used."""
    # LiteRT cuts the seeds to 32 bits.
    blocks, seeds = (
        -(-count // 2),
        np.array([node.option("seed"), node.option("seed2")]).astype(np.int32).tolist(),
    )
    # Without a seed LiteRT differs from start to start. Here each such operator has one fixed stream of its own.
    seeds = seeds if any(seeds) else [node.index + 1, 0]
    start = builder.state(node.label, np.zeros((), np.int64))
    builder.set_state(node.label, builder.map(lambda n: n + (advance or blocks), start))
    pairs = builder.constant(positions(count), "int64")

    def word(first: Element, pair: Element, odd: int) -> Element:
        return where((pair & 1).equals(0), *_philox(first + (pair >> 1), *seeds)[odd::2])

    return [builder.map(lambda first, pair: word(first, pair, odd), start, pairs) for odd in (0, 1)]


def _fraction(word: Element) -> Element:
    return (word & 0x7FFFFF | 127 << 23).astype("int32").view("float32") - 1


@builtin("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", inputs=1, types=("int32",))
def random(builder: Builder, node: Node) -> Value:
    """Without a seed, every start gives the same numbers."""
    check_shape(shape := tuple(integers(node.input(0))))
    require(node.output.type == "float32", f"its output must be float32, but is {node.output.type}")
    size = math.prod(shape)
    parts = [builder.map(_fraction, words) for words in _word_pairs(builder, node, -(-size // 2))]
    if node.name == "RANDOM_STANDARD_NORMAL":
        radius = builder.map(lambda u: (maximum(u, 1e-7).call("log") * -2).call("sqrt"), parts[0])
        parts = [
            builder.map(lambda r, u: (u * math.tau).call(wave) * r, radius, parts[1])
            for wave in ("sin", "cos")
        ]
    return builder.reshape(
        builder.slice(builder.reshape(builder.stack(parts, 1), (-1,)), slice(size)), shape
    )


@builtin("MULTINOMIAL", inputs=2, types=("float32",))
def multinomial(builder: Builder, node: Node) -> Value:
    """Without a seed, every start gives the same numbers."""
    logits, count = node.input(0), integer(node.input(1))
    require_rank(logits, 2)
    require(
        count >= 0 and logits.shape[1],
        "it needs at least one class, and a count that is not negative",
    )
    require(
        node.output.type in dtypes.INDICES,
        f"its output must be int32 or int64, but is {node.output.type}",
    )
    batch, logits = (
        logits.shape[0],
        builder.map(lambda e: where(abs(e) < np.inf, e, -np.inf), logits),
    )
    weights = builder.map(
        lambda e, top: (e.astype("float64") - top.astype("float64")).call("exp"),
        logits,
        builder.reduce("max", logits, [1]),
    )
    bounds = builder.reshape(running_sums(builder, weights, 1), (batch, 1, -1))
    words = _word_pairs(builder, node, batch * count, batch * -(-count // 4) * 2048)
    points = builder.map(
        lambda high, low, total: (
            (((high & 0xFFFFF) << 32 | low | 1023 << 52).view("float64") - 1) * total
        ),
        *(builder.reshape(part, (batch, count, 1)) for part in words),
        builder.slice(bounds, slice(None), slice(None), slice(-1, None)),
    )
    passed = builder.map(
        lambda point, bound: (bound <= point).astype(node.output.type), points, bounds
    )
    return builder.reduce("sum", passed, [2], keep_dims=False)
