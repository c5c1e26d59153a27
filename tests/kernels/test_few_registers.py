"""What x86 does before AVX-512, where it has only 16 vector registers."""

import numpy as np
import pytest
from support import RandomModel, assert_equal, litert, run

import tvm_tflite_ext as ext


@pytest.mark.parametrize("target", ["llvm -mcpu=haswell", "llvm"])
@pytest.mark.parametrize(
    ("name", "side", "is_fused"), [("GELU", 25, False), ("GELU", 5, True), ("TANH", 25, True)]
)
def test_with_few_registers_a_long_function_leaves_a_large_layer(target, name, side, is_fused):
    m = RandomModel()
    m.output(m.op(name, [m.conv(m.x((1, side, side, 8)), 8, 35)]))
    package = ext.compile(m.content(), target, dump_code=["schedule"])
    assert ("meets a long function" not in package.code["schedule"]) == is_fused
    inputs = [m.rng.normal(0, 3, (1, side, side, 8)).astype(np.float32)]
    assert_equal(run(package.executor(), inputs), litert(m.content()).run(inputs))


@pytest.mark.parametrize(("filters", "channels"), [(3, 40), (8, 32)])
def test_a_full_tile_of_floats_keeps_its_sums_in_registers(filters, channels):
    m = RandomModel()
    m.output(m.conv(m.x((1, 24, 24, channels)), channels, filters, (5, 5)))
    package = ext.compile(m.content(), "llvm -mcpu=haswell", dump_code=["asm"])
    lines = package.code["asm"].splitlines()
    products = [line for line in lines if "vfmadd" in line]
    assert products
    assert not [line for line in products if "(%rsp)" in line]
    inputs = [m.rng.normal(0, 1, (1, 24, 24, channels)).astype(np.float32)]
    assert_equal(run(package.executor(), inputs), litert(m.content()).run(inputs))
