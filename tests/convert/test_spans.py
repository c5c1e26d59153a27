import itertools

import pytest

from tvm_tflite_ext.base.sizes import Symbol, evaluate, size_of
from tvm_tflite_ext.convert.spans import span_of

EXTENT, BOUND = Symbol("n", 0, 5), Symbol("k", -7, 7)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_a_span_keeps_what_pythons_slice_does(step):
    bounds = [None, 0, 2, -1, -4, size_of(BOUND)]
    for start, stop in itertools.product(bounds, repeat=2):
        span = span_of(slice(start, stop, step), size_of(EXTENT))
        for n, k in itertools.product(range(6), range(-7, 8)):
            values = {EXTENT: n, BOUND: k}
            part = slice(*(each and evaluate(each, values) for each in (start, stop)), step)
            first, length = evaluate(span.start, values), evaluate(span.length, values)
            assert range(first, first + length * step, step) == range(n)[part]
            assert range(n)[span_of(part, n).as_slice(n)] == range(n)[part]
