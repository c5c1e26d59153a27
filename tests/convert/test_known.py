"""Arithmetic on what SHAPE gives becomes arithmetic on sizes, and agrees with LiteRT's."""

import pytest
from support import F32, I32, I64, RandomModel, assert_equal, litert, run

import tvm_tflite_ext as ext
from tvm_tflite_ext.base.sizes import least, symbol

n = symbol("n", 1, 40)


def cast(m, x, dtype):
    return m.op("CAST", [x], m.tensor(dtype), table=False)


def by(name, number):
    return lambda m, x: m.op(name, [x, m.constant([number])])


def in_floats(name, number, rounding=None):
    def compute(m, x):
        result = m.op(name, [cast(m, x, F32), m.constant([number], F32)])
        return cast(m, m.op(rounding, [result]) if rounding else result, I32)

    return compute


# None where float32 rounds, so that only a run can tell the size.
FORMS = {
    "int64": (lambda m, x: cast(m, cast(m, x, I64), I32), n),
    "square": (
        lambda m, x: m.op("REDUCE_PROD", [m.op("PACK", [x, x], values_count=2), m.constant([0])]),
        n * n,
    ),
    "add": (by("ADD", 3), n + 3),
    "div": (by("DIV", 3), n // 3),
    "floor_div": (by("FLOOR_DIV", 4), n // 4),
    "floor_mod": (by("FLOOR_MOD", 4), n % 4),
    "minimum": (by("MINIMUM", 7), least(n, 7)),
    "scaled": (in_floats("MUL", 1.5), 3 * n // 2),
    "third": (in_floats("DIV", 3), n // 3),
    "third_up": (in_floats("DIV", 3, "CEIL"), (n + 2) // 3),
    "inexact": (in_floats("MUL", 0.7), None),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_size_computed_from_a_shape(form):
    compute, wanted = FORMS[form]
    m = RandomModel()
    shape = m.op("SHAPE", [m.x((1,))], m.tensor(I32, (1,)), out_type=2)
    m.output(m.op("FILL", [compute(m, shape), m.constant(2.5, F32)], m.tensor(F32), table=False))
    package = ext.compile(m.content(), input_shapes={0: ["n=1..40"]}, max_elements=2000)
    (found,) = package.manifest.outputs[0].shape
    assert found == wanted or (wanted is None and "fill" in str(found))
    executor, reference = package.executor(), litert(m.content())
    for size in range(1, 41):
        inputs = [m.values((size,), F32)]
        assert_equal(run(executor, inputs), reference.run(inputs))
