"""Operators after WHERE, which go to TVM's VM: each gives LiteRT's numbers, or is refused."""

import itertools

import numpy as np
import pytest
from audit import CASES
from support import F32, I8, I32, I64, RandomModel, assert_equal, assert_like_litert, litert, run

import tvm_tflite_ext as ext

pytestmark = pytest.mark.filterwarnings("ignore:.*TVM's VM")
# An operator, a type, and which of the forms of their audit case.
RIGHT = [
    ("ARG_MAX", F32, 0),
    ("CONV_2D", F32, 0),
    ("EXPAND_DIMS", I32, 0),
    ("GATHER_ND", F32, 1),
    ("SLICE", I8, 0),
    ("STRIDED_SLICE", I32, 1),
    ("STRIDED_SLICE", I32, 2),
]
REFUSED = [
    ("BIDIRECTIONAL_SEQUENCE_RNN", F32, 1),
    ("BUCKETIZE", I32, 0),
    ("DEPTH_TO_SPACE", F32, 0),
    ("DILATE", F32, 0),
    ("EMBEDDING_LOOKUP", I8, 0),
    ("GATHER", I32, 2),
    ("GELU", F32, 2),
    ("MEAN", I32, 0),
    ("QUANTIZE", F32, 2),
    ("RESIZE_NEAREST_NEIGHBOR", F32, 3),
    ("SOFTMAX", F32, 2),
    ("SPACE_TO_DEPTH", F32, 0),
]


class Masked(RandomModel):
    """Each input passes through a mask that keeps all its rows, as after tf.boolean_mask."""

    def x(self, shape, dtype=F32, q="auto", bounds=None):
        x = super().x(shape, dtype, q, bounds)
        if not shape:
            return x
        mask = self.op(
            "CAST", [super().x(shape[:1], I32, bounds=(1, 2))], self.tensor("bool"), table=False
        )
        found = self.op("WHERE", [mask], self.tensor(I64, (1, 1)))
        rows = self.op("RESHAPE", [found, self.constant([-1])], self.tensor(I64, (1,)), table=False)
        return self.op("GATHER", [x, rows], self.like(x, (1, *shape[1:])))


def masked_form(name, dtype, form):
    model = Masked()
    forms = CASES[name, dtype](model, name, dtype)
    for _ in itertools.islice(forms, form):
        model.graph.operators.clear()
    return model.output(next(forms))


@pytest.mark.parametrize("case", RIGHT, ids=str)
def test_equals_litert(case):
    assert_like_litert(masked_form(*case))


@pytest.mark.parametrize("case", REFUSED, ids=str)
def test_what_tvm_would_get_wrong_is_refused(case):
    with pytest.raises(ext.UnsupportedModelError, match=f"{case[0]} .*known only at run time"):
        ext.compile(masked_form(*case).content())


@pytest.mark.parametrize("name", ["GATHER", "GATHER_ND"])
def test_an_index_past_the_rows_that_were_found_fails_the_run(name):
    model = Masked()
    content = model.output(model.op(name, [model.x((4, 3)), model.input((2, 1), I32)])).content()
    executor, x = ext.compile(content).executor(), model.feed()[0]
    for mask, index in [
        ([1, 0, 1, 0], 2),
        ([1, 1, 1, 1], -1),
        ([1, 1, 1, 1], 1 << 30),
        ([0, 0, 0, 0], 0),
    ]:
        with pytest.raises(ext.ExecutionError, match=f"{name} .*out of range"):
            run(executor, [x, np.int32(mask), np.int32([[0], [index]])])
    inputs = [x, np.int32([0, 1, 0, 1]), np.int32([[1], [0]])]
    assert_equal(run(executor, inputs), litert(content).run(inputs))


def test_reducing_no_rows_gives_the_starting_value():
    model = Masked()
    x = model.x((4, 3))
    for name in ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"):
        model.output(model.op(name, [x, model.constant([0])], model.tensor(F32, (3,))))
    content, rows = model.content(), model.feed()[0]
    executor = ext.compile(content).executor()
    for mask in ([1, 0, 1, 0], [0, 0, 0, 0]):
        inputs = [rows, np.int32(mask)]
        np.testing.assert_allclose(run(executor, inputs), litert(content).run(inputs), rtol=1e-6)
