"""Rewritten accesses must read what NumPy reads."""

import numpy as np
import pytest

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
