"""Finding expressions in formulas."""

import pytest

from tvm_tflite_ext.ir.formula import Formula
from tvm_tflite_ext.ir.patterns import matches


@pytest.mark.parametrize(
    ("function", "is_found"),
    [
        (lambda total, scale: total.astype("float64") * scale, True),
        (lambda total, scale: scale * total.astype("float64"), True),
        (lambda total, scale: scale / total.astype("float64"), False),
        (lambda total, scale: scale * scale, False),
    ],
)
def test_a_product_matches_in_either_order(function, is_found):
    formula = Formula.trace(function, ["int32", "float64"])
    found = list(matches(formula, ("mul", ("cast", "total"), "scale")))
    inputs = [
        {name: formula.instructions[at].params[0] for name, at in each.items()} for each in found
    ]
    assert inputs == [{"total": 0, "scale": 1}] * is_found
