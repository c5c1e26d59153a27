"""Scales whose ratio is all but a short binary fraction, so that the last bit of a multiplier decides many ties."""

import numpy as np
import pytest
from support import I8, I16, I32, I64, U8, RandomModel, assert_like_litert

ZERO = {I8: -3, U8: 120, I16: 0}


def unary(m, name, dtype, a, b, ratio):
    options = {"alpha": 0.6} if name == "LEAKY_RELU" else {}
    return m.op(
        name,
        [m.x((999,), dtype, (a, ZERO[dtype]))],
        m.y(dtype, (a / ratio, ZERO[dtype])),
        **options,
    )


def leak(m, name, dtype, a, b, ratio):
    return m.op(
        "LEAKY_RELU",
        [m.x((999,), dtype, (a, ZERO[dtype]))],
        m.y(dtype, (a * 0.3 / ratio, ZERO[dtype])),
        alpha=0.3,
    )


def small(m, shape, dtype, scale, constant=False):
    return (m.c if constant else m.x)(
        shape, dtype, (scale, ZERO[dtype]), (ZERO[dtype] - 9, ZERO[dtype] + 9)
    )


def product(m, name, dtype, a, b, ratio):
    return m.op(
        name,
        [small(m, (999,), dtype, a), small(m, (999,), dtype, b)],
        m.y(dtype, (a * b / ratio, ZERO[dtype])),
    )


def sum_of_two(m, name, dtype, a, b, ratio):
    result = m.y(dtype, ((a * a if name == "SQUARED_DIFFERENCE" else a) / ratio, ZERO[dtype]))
    options = {"pot_scale_int16": False} if name in ("ADD", "SUB") else {}
    return m.op(
        name, [small(m, (999,), dtype, a), small(m, (999,), dtype, a * 3)], result, **options
    )


def comparison(m, name, dtype, a, b, ratio):
    return m.op(name, [small(m, (999,), dtype, a), small(m, (999,), dtype, a * 3)], m.y("bool"))


def reduction(m, name, dtype, a, b, ratio):
    return m.op(
        name, [small(m, (299, 4), dtype, a), m.constant([1])], m.y(dtype, (a / ratio, ZERO[dtype]))
    )


def layer(m, name, dtype, a, b, ratio):
    shape = {
        "FULLY_CONNECTED": (4, 4),
        "BATCH_MATMUL": (4, 4),
        "DEPTHWISE_CONV_2D": (1, 1, 1, 4),
    }.get(name, (4, 1, 1, 4))
    x, zero = small(m, (1, 9, 9, 4), dtype, a), 100 * (dtype == U8)
    weights = m.c(shape, U8 if zero else I8, (b, zero), (zero - 5, zero + 5))
    bias = m.c((4,), I64 if dtype == I16 else I32, (a * b, 0), (-9, 9))
    operands = {
        "BATCH_MATMUL": [x, weights],
        "TRANSPOSE_CONV": [m.constant([1, 9, 9, 4]), weights, x, bias],
    }
    options = {"stride_h": 1, "stride_w": 1} if "CONV" in name else {}
    return m.op(
        name,
        operands.get(name, [x, weights, bias]),
        m.y(dtype, (a * b / ratio, ZERO[dtype])),
        **options,
    )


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


@pytest.mark.parametrize(
    ("build", "name", "dtype"),
    [(b, n, t) for b, names, types in TABLE for n in names.split() for t in types],
)
def test_ties_fall_as_in_litert(build, name, dtype):
    model = RandomModel(name)
    for ratio in (0.75, 0.625, 0.375, 0.5, 1.25, 0.875, 0.5625, 0.75):
        a, b = (float(np.float32(model.rng.uniform(0.02, 0.05))) for _ in range(2))
        model.output(build(model, name, dtype, a / (256 if dtype == I16 else 1), b, ratio))
    assert_like_litert(model, runs=1)


def test_16_bit_tables_follow_the_c_library():
    """A correctly rounded tanh or erfc gives another entry in a few of these tables."""
    model = RandomModel()
    for which in range(60):
        model.output(
            model.op("GELU", [model.x((4096,), I16)], model.y(I16), approximate=which % 3 > 0)
        )
    assert_like_litert(model, runs=1)
