"""NaNs, infinities and long axes, in the operators that order, select or count."""

import itertools

import numpy as np
import pytest
from audit.stablehlo import region
from audit.table import custom_options
from model_writer import type_code
from support import F32, I8, I32, I64, RandomModel, assert_like_litert, litert, run

import tvm_tflite_ext as ext

LARGEST = np.finfo(F32).max
SPECIAL = np.float32([np.nan, np.inf, -np.inf, LARGEST, -LARGEST, 0, -0.0, 1.5, -2])
TRIPLES = np.array(list(itertools.product(SPECIAL, repeat=3)))
LONG = 2**20 + 77

UNARY = (
    "ABS CEIL ELU EXP FLOOR HARD_SWISH LEAKY_RELU LOG LOGISTIC NEG RELU RELU6 RELU_0_TO_1 "
    "RELU_N1_TO_1 ROUND RSQRT SIGN SQRT SQUARE TANH"
)
BINARY = (
    "ADD ADD_N ATAN2 DIV MAXIMUM MINIMUM MUL POW PRELU SQUARED_DIFFERENCE SUB STABLEHLO_MAXIMUM "
    "STABLEHLO_MINIMUM"
)
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"


def arg_extreme(m, name, x, axis):
    return m.op(name, [x, m.constant(axis)], m.y(I32), output_type=type_code(I32))


def assert_each_like_litert(m, labels, feeds):
    """Each element by itself, since the largest numbers would widen a tensor's tolerance."""
    executor, reference = ext.compile(m.content()).executor(), litert(m.content())
    wrong = set()
    for feed in feeds:
        for label, a, b in zip(labels, run(executor, feed), reference.run(feed), strict=True):
            if not np.allclose(np.float64(a), b, rtol=1e-5, atol=1e-30, equal_nan=True):
                wrong.add(label)
    assert not wrong


def test_special_values_in_every_place():
    m, outputs = RandomModel(), {}
    a, b = m.input(TRIPLES.shape[:1]), m.input(TRIPLES.shape[:1])
    rows, columns = m.input(TRIPLES.shape), m.input(TRIPLES.T.shape)
    outputs |= {name: m.op(name, [a]) for name in UNARY.split()}
    outputs |= {name: m.op(name, [a, b]) for name in BINARY.split()}
    outputs |= {name: m.op(name, [a, b], m.y("bool")) for name in COMPARISONS.split()}
    outputs["FAKE_QUANT"] = m.op("FAKE_QUANT", [a], min=-1, max=2, num_bits=8)
    outputs["BUCKETIZE"] = m.op("BUCKETIZE", [a], m.y(I32), boundaries=[-1.0, 0.0, 3.0])
    outputs["cube"] = m.op("POW", [a, m.constant(3, F32)])
    for axis, x in enumerate((columns, rows)):
        for name in ("ARG_MAX", "ARG_MIN"):
            outputs[name, axis] = arg_extreme(m, name, x, axis)
        for name in ("REDUCE_MAX", "REDUCE_MIN"):
            outputs[name, axis] = m.op(name, [x, m.constant([axis])])
    ranked = m.op("TOPK_V2", [rows, m.constant(3)], [m.y(), m.y(I32)])
    outputs["top values"], outputs["top indices"] = ranked
    for name in ("UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN"):
        outputs[name] = m.op(name, [columns, m.constant([0, 0, 0]), m.constant(1)])
    # At a NaN, LiteRT's windows forget what came before it.
    is_number = m.op("EQUAL", [rows, rows], m.y("bool"))
    numbers = m.op("SELECT", [is_number, rows, m.c(TRIPLES.shape)], m.y())
    for name in ("STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM"):
        options = {"window_dimensions": [1, 3], "body_subgraph_index": region(m, name, F32)}
        start = m.constant(-np.inf if "MAX" in name else np.inf, F32)
        outputs["window", name] = m.op("STABLEHLO_REDUCE_WINDOW", [numbers, start], **options)
    m.output(*outputs.values())
    feed = [TRIPLES[:, 0].copy(), TRIPLES[:, 1].copy(), TRIPLES, TRIPLES.T.copy()]
    assert_each_like_litert(m, list(outputs), [feed])


def test_the_extreme_of_a_whole_tensor_starts_from_its_first_element():
    m, names = RandomModel(), ("REDUCE_MAX", "REDUCE_MIN")
    x = m.input((3,))
    m.output(*(m.op(name, [x, m.constant([0])]) for name in names))
    assert_each_like_litert(m, names, [[triple] for triple in TRIPLES])


def test_axes_longer_than_a_table():
    m = RandomModel()
    x, start = m.x((LONG,)), m.x((1,), I32, bounds=(0, 5))
    row, column = (m.op("RESHAPE", [x, m.constant(shape)]) for shape in ([1, -1], [-1, 1]))
    on_off = [m.constant(1, I8), m.constant(0, I8)]
    zeros = m.x((LONG, 1), I32, bounds=(0, 0))
    m.output(
        arg_extreme(m, "ARG_MAX", x, 0),
        arg_extreme(m, "ARG_MIN", m.x((LONG,), I8), 0),
        m.op("SLICE", [x, start, m.constant([LONG - 5])]),
        m.op("DYNAMIC_UPDATE_SLICE", [x, m.x((9,)), start]),
        m.op("ONE_HOT", [start, m.constant(LONG), *on_off], m.y(I8, None), axis=-1),
        m.op("REVERSE_SEQUENCE", [row, m.constant([LONG - 9], I64)], seq_dim=1),
        m.op("GATHER", [column, zeros], axis=1, batch_dims=1),
        m.op("RANDOM_UNIFORM", [m.constant([2 * LONG])], m.y(), seed=3, seed2=4),
    )
    assert_like_litert(m, runs=1)


def offset_slice(m, begin):
    return m.op("STRIDED_SLICE", [m.x((6,)), begin, m.constant([4]), m.constant([1])], offset=True)


def rotation(m, shape, size):
    return m.op("aeq.hadamard_rotation", [m.x(shape)], custom=custom_options(hadamard_size=size))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: offset_slice(m, m.constant([-3])), "4 elements from 3 leave axis 0"),
        (lambda m: rotation(m, (2, 12), 6), "power of two that divides 12, not 6"),
        (lambda m: rotation(m, (1, 2, 2, 4), 4), "rank 2 and 3"),
        (lambda m: m.op("FAKE_QUANT", [m.x((2,))], narrow_range=True), "narrow_range"),
    ],
)
def test_what_litert_leaves_undefined_is_refused(build, message):
    m = RandomModel()
    assert message in ext.inspect(m.output(build(m)).content()).problem


def test_a_slice_that_moves_out_of_its_tensor_fails_the_run():
    m = RandomModel()
    executor = ext.compile(m.output(offset_slice(m, m.x((1,), I32))).content()).executor()
    with pytest.raises(ext.ExecutionError, match="from 0 to 2"):
        run(executor, [np.int32([3]), np.zeros(6, F32)])
