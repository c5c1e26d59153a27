import functools

import pytest
import shared_cases
from settings import CASES
from support import run

import tvm_tflite_ext as ext

pytestmark = CASES.needed
ROWS = [*shared_cases.rows("numbers"), *shared_cases.rows("circle")]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["name"])
def test_does_what_its_row_says(row):
    shared_cases.check(row, lambda content: functools.partial(run, ext.compile(content).executor()))
