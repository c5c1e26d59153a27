"""Rewritten accesses must read what NumPy reads."""

import numpy as np
import pytest
from programs import at_sizes
from varying_programs import SAMPLES, M, N, random_regrouping, random_slice

from tvm_tflite_ext.base.sizes import product
from tvm_tflite_ext.ir.access import (
    Access,
    coalesce,
    dense_strides,
    regroup,
    table_access,
)
from tvm_tflite_ext.ir.composition import compose

SHAPES = [(24,), (4, 6), (6, 4), (2, 3, 4), (2, 1, 2, 6), (3, 8)]


def read(access, shape, array):
    return np.broadcast_to(access.read(array, shape), shape).reshape(-1)


def random_view(rng, shape):
    """A transpose of a dense array, with each axis kept, reversed, broadcast or shuffled."""
    offsets = []
    for size, stride in zip(shape, dense_strides(shape), strict=True):
        kept = np.arange(size)
        choices = [kept, kept, kept[::-1], kept * 0, rng.permutation(size)]
        offsets.append(choices[rng.integers(len(choices))] * stride)
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else range(len(shape))
    return tuple(shape[axis] for axis in order), table_access([offsets[axis] for axis in order])


def test_rewritten_accesses_read_the_same_elements():
    rng, array = np.random.default_rng(0), np.arange(24)
    regrouped = composed = 0
    for _ in range(300):
        first, second = (SHAPES[i] for i in rng.integers(len(SHAPES), size=2))
        shape, access = random_view(rng, first)
        wanted = read(access, shape, array)
        assert access.reach(shape) == (wanted.min(), wanted.max())

        fewer_axes, (merged,) = coalesce(shape, [access])
        np.testing.assert_array_equal(read(merged, fewer_axes, array), wanted)

        on_grid = regroup(shape, access, second)
        if on_grid:
            regrouped += 1
            np.testing.assert_array_equal(read(on_grid, second, array), wanted)

        outer_shape, outer = random_view(rng, second)
        both = compose(outer_shape, outer, shape, access)
        if both:
            composed += 1
            through_both = read(outer, outer_shape, wanted)
            np.testing.assert_array_equal(read(both, outer_shape, array), through_both)
    assert min(regrouped, composed) > 60


@pytest.mark.parametrize(
    ("shape", "strides", "merged_shape", "merged_strides"),
    [
        ((2, 1, 3, 4), (12, 0, 4, 1), (24,), (1,)),
        ((2, 3, 4), (0, 0, 1), (6, 4), (0, 1)),
        ((3, 2), (1, 3), (3, 2), (1, 3)),
    ],
)
def test_axes_merge_where_they_continue_each_other(shape, strides, merged_shape, merged_strides):
    assert coalesce(shape, [Access(strides)]) == (merged_shape, [Access(merged_strides)])


def positions(shape, access, sizes):
    shape, access = at_sizes((shape, access), sizes)
    return read(access, shape, np.arange(10_000)) if product(shape) else np.zeros(0, int)


@pytest.mark.parametrize("seed", range(4))
def test_accesses_that_vary_read_the_same_elements_at_every_size(seed):
    rng = np.random.default_rng(seed)
    regrouped = composed = 0
    for _ in range(50):
        factors = [(N, 2, 3), (N, M, 2), (2, (N + 1) // 2, M + 1)][rng.integers(3)]
        shape, access = random_slice(rng, tuple(factors[i] for i in rng.permutation(3)))
        other = random_regrouping(rng, shape)
        outer_shape, outer = random_slice(rng, other)
        fewer_axes, (merged,) = coalesce(shape, [access])
        on_grid, both = regroup(shape, access, other), compose(outer_shape, outer, shape, access)
        regrouped += on_grid is not None
        composed += both is not None
        for sizes in SAMPLES:
            wanted = positions(shape, access, sizes)
            np.testing.assert_array_equal(positions(fewer_axes, merged, sizes), wanted)
            if wanted.size:
                assert at_sizes(access.reach(shape), sizes) == (wanted.min(), wanted.max())
            if on_grid:
                np.testing.assert_array_equal(positions(other, on_grid, sizes), wanted)
            if both:
                through_both = wanted[positions(outer_shape, outer, sizes)]
                np.testing.assert_array_equal(positions(outer_shape, both, sizes), through_both)
    assert min(regrouped, composed) > 15


HUGE = 1 << 40
BY_ROW = (N, 2, 4), Access((4, 4 * N, 1))
SHUFFLED = (N, 3, 2), Access((6, 1, 3))
COMPOSED = {
    "turned back": ((2, N, 4), Access((4, 8, 1)), BY_ROW, Access((4 * N, 4, 1))),
    "reversed": ((N,), Access((-8,), 8 * N - 1), BY_ROW, Access((-4,), 8 * N - 1)),
    "a table": ((N, 3), Access((6, 1)), SHUFFLED, Access((6, (0, 3, 1)))),
    "a table would vary": ((N, 8), Access((8, 1)), BY_ROW, None),
    "a table's length would vary": ((8 * N,), Access((1,)), BY_ROW, None),
    "no table": ((HUGE, 2), Access((1, HUGE)), ((2, HUGE), Access((1, 2))), Access((2, 1))),
}


@pytest.mark.parametrize(("shape", "outer", "inner", "wanted"), COMPOSED.values(), ids=COMPOSED)
def test_composed_accesses(shape, outer, inner, wanted):
    assert compose(shape, outer, *inner) == wanted
