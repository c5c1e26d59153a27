import pytest

import tvm_tflite_ext as ext
from tvm_tflite_ext.base.sizes import symbol
from tvm_tflite_ext.model.input_shapes import parse_shapes

N = symbol("n", 1, 8)


@pytest.mark.parametrize(
    ("given", "parsed"),
    [
        ({"x": [2, None, -1]}, {"x": (2, None, None)}),
        ({"x": [1, "0..4"]}, {"x": (1, symbol("x_1", 0, 4))}),
        ({0: ["1..4"]}, {0: (symbol("input0_0", 1, 4),)}),
        ({"x": ["3..3"]}, {"x": (3,)}),
        ({"x": ["n"], "y": [" n = 1..8", "n=1..8"]}, {"x": (N,), "y": (N, N)}),
        (
            {"a:0": ["1..2"], "a/0": ["1..2", "a_0_0=1..2"]},
            {
                "a:0": (symbol("a_0_0_", 1, 2),),
                "a/0": (symbol("a_0_0__", 1, 2), symbol("a_0_0", 1, 2)),
            },
        ),
    ],
)
def test_sizes(given, parsed):
    assert parse_shapes(given) == parsed
    assert parse_shapes(parsed) == parsed


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ([(1, 2)], "must map"),
        ({"x": "1..8"}, "list of integers or ranges"),
        ({"x": [1.5]}, "list of integers or ranges"),
        ({"x": ["1.."]}, "a range such as"),
        ({"x": ["-1..4"]}, "a range such as"),
        ({"x": ["n*/=1..4"]}, "a range such as"),
        ({"x": ["8..1"]}, "'8..1' is empty"),
        ({"x": ["1..9999999999"]}, "above the limit"),
        ({"x": ["n"]}, "'n' of input 'x' has no range"),
        ({"x": ["n=1..8"], "y": ["n=1..4"]}, "two ranges, 1..8 and 1..4"),
    ],
)
def test_bad_sizes(given, words):
    with pytest.raises(ext.Error, match=words):
        parse_shapes(given)
