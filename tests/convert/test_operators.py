import contextlib

import pytest
from audit import CASES, DYNAMIC, model_for
from support import assert_equal, assert_like_litert, litert, run_on_vm

import tvm_tflite_ext as ext


def kernels_for(name):
    """The reference kernel of this operator leaves out the last channel of its window; the default one is right."""
    return "default" if name == "LOCAL_RESPONSE_NORMALIZATION" else "reference"


@pytest.mark.parametrize("name", dict(CASES.keys()))
def test_equals_litert(name):
    with pytest.warns(match=f"{name} .*TVM's VM") if name in DYNAMIC else contextlib.nullcontext():
        assert_like_litert(model_for(name), kernels=kernels_for(name))


@pytest.mark.parametrize(
    ("name", "dtype"), dict(sorted(CASES, key=lambda case: case[1] == "int8")).items()
)
def test_imported_module_equals_litert_on_tvms_vm(name, dtype):
    model = model_for(name, dtype)
    inputs = model.feed()
    assert_equal(
        run_on_vm(ext.from_tflite(model.content()), inputs),
        litert(model.content(), kernels=kernels_for(name)).run(inputs),
    )
