"""Tables of bytes as straight lines, against the tables themselves."""

import numpy as np
import pytest

from tvm_tflite_ext.ir.byte_lines import as_lines
from tvm_tflite_ext.ir.composite import rescale, saturate
from tvm_tflite_ext.ir.evaluate import evaluate, every_value
from tvm_tflite_ext.ir.formula import Formula, where


def leaky_table(rng, source, result, has_leak):
    zero, result_zero = (int(rng.choice(every_value(dtype))) for dtype in (source, result))
    gains = [(int(rng.integers(2**30, 2**31)), int(rng.integers(-4, 3))) for _ in range(2)]

    def function(byte):
        x = byte.astype("int32") - zero
        scaled = where(x < 0, rescale(x, *gains[has_leak]), rescale(x, *gains[0]))
        return saturate(scaled, result, result_zero)

    return evaluate(Formula.trace(function, [source]), every_value(source))


@pytest.mark.parametrize("has_leak", [False, True])
@pytest.mark.parametrize("result", ["int8", "uint8"])
@pytest.mark.parametrize("source", ["int8", "uint8"])
def test_most_rescalings_become_lines_that_give_every_entry(source, result, has_leak):
    rng = np.random.default_rng(0)
    tables = [leaky_table(rng, source, result, has_leak) for _ in range(20)]
    formulas = [as_lines(tuple(table.tolist()), source, result) for table in tables]
    assert sum(formula is not None for formula in formulas) >= 16
    for table, formula in zip(tables, formulas, strict=True):
        if formula:
            np.testing.assert_array_equal(evaluate(formula, every_value(source)), table)


def test_a_curve_stays_a_table():
    table = np.rint(127 * np.tanh(every_value("int8") / 40)).astype(int)
    assert as_lines(tuple(table.tolist()), "int8", "int8") is None
