import pytest
from audit import CASES, model_for, types_of
from support import assert_equal, assert_like_litert, litert, run_on_vm

import tvm_tflite_ext as ext

NAMES = sorted({name for name, _ in CASES})


def kernels_for(name):
    """This operator's reference kernel leaves out its window's last channel."""
    return "default" if name == "LOCAL_RESPONSE_NORMALIZATION" else "reference"


def one_type_of(name):
    types = types_of(name)
    return "int8" if "int8" in types else types[-1]


@pytest.mark.parametrize("name", NAMES)
def test_equals_litert(name):
    assert_like_litert(model_for(name), kernels=kernels_for(name))


@pytest.mark.parametrize("name", NAMES)
def test_imported_module_equals_litert_on_tvms_vm(name):
    model = model_for(name, one_type_of(name))
    inputs = model.feed()
    wanted = litert(model.content(), kernels=kernels_for(name)).run(inputs)
    assert_equal(run_on_vm(ext.from_tflite(model.content()), inputs), wanted)
