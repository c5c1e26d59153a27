"""The cases in the `shapes`, `hazards` and `files` folders of TFLITE_CASES."""

import pytest
import shared_cases
from settings import CASES
from support import assert_equal, run

import tvm_tflite_ext as ext

pytestmark = CASES.needed
ROWS = [*shared_cases.rows("shapes"), *shared_cases.rows("hazards"), *shared_cases.rows("files")]


def compiled(row, target):
    shapes = dict(enumerate(row.get("input_shapes", ())))
    options = {"max_elements": row.get("max_elements")}
    if row.get("via") == "interpreter":  # It compiles only the signatures that are called.
        options["signatures"] = [each["signature"] for each in row["runs"]]
    elif row["kind"] == "signatures":
        options["signatures"] = "all"
    return ext.compile(shared_cases.path(row), target, shapes, **options)


@pytest.mark.filterwarnings("ignore:signature .* is left out")
@pytest.mark.parametrize("target", ["native", "raspberry-pi-5"])
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["name"])
def test_does_what_its_row_says(row, target):
    if row["expect"] == "error":
        with pytest.raises(ext.Error, match=row["names"]):
            compiled(row, target)
        return
    package = compiled(row, target)
    assert package.manifest.executor == "static"
    executor = package.executor()
    for number, settings in enumerate(row["runs"]):
        entry = executor.signature(settings["signature"]) if "signature" in settings else executor
        found = run(entry, shared_cases.arrays(row, number, "in"))
        assert_equal(found, shared_cases.arrays(row, number, "out"))
