import functools

import number_cases
import pytest
from settings import CASES
from support import run

import tvm_tflite_ext as ext

pytestmark = CASES.needed


@pytest.mark.parametrize("row", number_cases.ROWS, ids=lambda row: row["name"])
def test_does_what_its_row_says(row):
    number_cases.check(row, lambda content: functools.partial(run, ext.compile(content).executor()))
