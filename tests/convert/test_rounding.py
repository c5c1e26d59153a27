"""Ratios of scales that are all but short binary fractions.

There, the last bit of a multiplier decides many ties.
"""

import itertools

import numpy as np
import pytest
from support import I8, I16, I32, I64, U8, RandomModel, assert_like_litert

ZERO = {I8: -3, U8: 120, I16: 0}
RATIOS = (0.75, 0.625, 0.375, 0.5, 1.25, 0.875, 0.5625, 0.75)


def small(m, shape, dtype, scale):
    zero = ZERO[dtype]
    return m.x(shape, dtype, (scale, zero), (zero - 9, zero + 9))


def result(m, dtype, scale):
    return m.y(dtype, (scale, ZERO[dtype]))


def unary(m, name, dtype, a, b, ratio):
    options = {"alpha": 0.6} if name == "LEAKY_RELU" else {}
    x = m.x((999,), dtype, (a, ZERO[dtype]))
    return m.op(name, [x], result(m, dtype, a / ratio), **options)


def leak(m, name, dtype, a, b, ratio):
    x = m.x((999,), dtype, (a, ZERO[dtype]))
    return m.op(name, [x], result(m, dtype, a * 0.3 / ratio), alpha=0.3)


def product(m, name, dtype, a, b, ratio):
    factors = [small(m, (999,), dtype, a), small(m, (999,), dtype, b)]
    return m.op(name, factors, result(m, dtype, a * b / ratio))


def sum_of_two(m, name, dtype, a, b, ratio):
    terms = [small(m, (999,), dtype, a), small(m, (999,), dtype, a * 3)]
    if name == "SQUARED_DIFFERENCE":
        return m.op(name, terms, result(m, dtype, a * a / ratio))
    return m.op(name, terms, result(m, dtype, a / ratio), pot_scale_int16=False)


def comparison(m, name, dtype, a, b, ratio):
    return m.op(name, [small(m, (999,), dtype, a), small(m, (999,), dtype, a * 3)], m.y("bool"))


def reduction(m, name, dtype, a, b, ratio):
    return m.op(name, [small(m, (299, 4), dtype, a), m.constant([1])], result(m, dtype, a / ratio))


def layer(m, name, dtype, a, b, ratio):
    shapes = {"FULLY_CONNECTED": (4, 4), "BATCH_MATMUL": (4, 4), "DEPTHWISE_CONV_2D": (1, 1, 1, 4)}
    x = small(m, (1, 9, 9, 4), dtype, a)
    stored, zero = (U8, 100) if dtype == U8 else (I8, 0)
    weights = m.c(shapes.get(name, (4, 1, 1, 4)), stored, (b, zero), (zero - 5, zero + 5))
    bias = m.c((4,), I64 if dtype == I16 else I32, (a * b, 0), (-9, 9))
    operands = {
        "BATCH_MATMUL": [x, weights],
        "TRANSPOSE_CONV": [m.constant([1, 9, 9, 4]), weights, x, bias],
    }.get(name, [x, weights, bias])
    options = {"stride_h": 1, "stride_w": 1} if "CONV" in name else {}
    return m.op(name, operands, result(m, dtype, a * b / ratio), **options)


TABLE = [
    (unary, "RELU RELU6 LEAKY_RELU QUANTIZE", (I8, U8, I16)),
    (unary, "ABS", (I8, I16)),
    (unary, "HARD_SWISH GELU", (I8, U8)),
    (leak, "LEAKY_RELU", (I8, I16)),
    (product, "MUL", (I8, U8, I16)),
    (product, "PRELU", (I8, U8)),
    (sum_of_two, "ADD SUB", (I8, U8, I16)),
    (sum_of_two, "SQUARED_DIFFERENCE", (I8,)),
    (comparison, "LESS EQUAL", (I8, U8)),
    (reduction, "MEAN SUM", (I8, U8, I16)),
    (layer, "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV", (I8, U8, I16)),
    (layer, "BATCH_MATMUL", (I8,)),
]


@pytest.mark.parametrize(("build", "names", "types"), TABLE, ids=[row[1] for row in TABLE])
def test_ties_fall_as_in_litert(build, names, types):
    model = RandomModel(names)
    for name, dtype, ratio in itertools.product(names.split(), types, RATIOS):
        a, b = np.float32(model.rng.uniform(0.02, 0.05, 2)).tolist()
        model.output(build(model, name, dtype, a / 256 if dtype == I16 else a, b, ratio))
    assert_like_litert(model, runs=1)


def test_16_bit_tables_follow_the_c_library():
    """A correctly rounded tanh or erfc gives another entry in a few of these tables."""
    model = RandomModel()
    for which in range(60):
        x = model.x((4096,), I16)
        model.output(model.op("GELU", [x], model.y(I16), approximate=which % 3 > 0))
    assert_like_litert(model, runs=1)
