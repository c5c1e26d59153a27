"""Arithmetic on sizes that vary, against the same arithmetic on ints."""

import itertools
import operator
import random

import numpy as np
import pytest

from tvm_tflite_ext.base import sizes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.sizes import Symbol, VaryingSizeError, greatest, least, size_of

N, M = Symbol("n", 1, 9), Symbol("m", 0, 5)
n, m = size_of(N), size_of(M)
WIDE = sizes.symbol("wide", 1, 1 << 20)


def random_expression(rng, depth, leaves):
    """A function that builds the expression from the values of its leaves."""
    if not depth:
        leaf, number = rng.randrange(leaves + 1), rng.randint(-3, 6)
        return lambda values: [*values, number][leaf]
    left, right = (random_expression(rng, depth - 1, leaves) for _ in range(2))
    divisor = rng.choice([-3, 1, 2, 3, 4, 6])
    function = rng.choice(
        [
            *(operator.add, operator.sub, operator.mul, least, greatest),
            lambda a, b: a // divisor,
            lambda a, b: a % divisor,
            lambda a, b: a // greatest(b, 1),
        ]
    )
    return lambda values: function(left(values), right(values))


@pytest.mark.parametrize("most", [6, 100_000])
def test_random_expressions_equal_those_of_ints(most):
    rng = random.Random(most)
    symbols = [Symbol("n", 1, most), Symbol("m", 0, most)]
    points = list(itertools.product([1, 2, 5, most], [0, 1, 3, most]))
    for _ in range(300):
        build = random_expression(rng, 3, len(symbols))
        size = build(list(map(size_of, symbols)))
        for point in points:
            values = dict(zip(symbols, point, strict=True))
            assert sizes.evaluate(size, values) == build(point), size
            assert sizes.substitute(size, values) == build(point), size
            assert sizes.lowest(size) <= build(point) <= sizes.highest(size), size


@pytest.mark.parametrize(
    ("found", "wanted"),
    [
        (n + (10 - n), 10),
        (np.int32(4) * n // 2, 2 * n),
        (n * m * 6 // (3 * n), 2 * m),
        ((n + 1) * (m + 2) // (m + 2), n + 1),
        (ceil_div(ceil_div(WIDE, 2), 2), ceil_div(WIDE, 4)),
        (-(-WIDE // 2), ceil_div(WIDE, 2)),
        ((2 * WIDE + 1) // 4, WIDE // 2),
        (4 * WIDE % 2, 0),
        (least(n, 9), n),
        (greatest(n // 2, n), n),
        (n // 10, 0),
    ],
)
def test_equal_sizes_are_written_alike(found, wanted):
    assert found == wanted


def test_bounds_decide_comparisons_or_raise():
    assert n <= 9 and n > 0 and not n < 1
    assert sizes.are_equal(n // 2 + (n + 1) // 2, n)
    assert not sizes.may_be_equal(n, 0)
    for undecided in (lambda: n < 4, lambda: range(n), lambda: np.zeros((2, n))):
        with pytest.raises(VaryingSizeError, match="varies"):
            undecided()


def test_a_ceiling_limits_only_the_capacity():
    kept = size_of(Symbol("kept", 0, 1000, ceiling=5000))
    assert sizes.capacity(4 * kept) == 4000
    assert (sizes.capacity(kept * kept), sizes.highest(kept * kept)) == (5000, 1_000_000)


def test_text():
    assert (
        str(3 * n * m - (n + 1) // 2 + least(n, 4) - 1) == "3*m*n - ((n + 1) // 2) + min(n, 4) - 1"
    )
