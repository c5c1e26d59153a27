"""Quantized layers that differ only in their scales and zero points."""

import pytest
from support import I8, U8, RandomModel, assert_like_litert


def residual_blocks(dtype, count, taps=(1, 1)):
    m = RandomModel()
    x = m.conv(m.x((1, 2, 3, 4), dtype), 4, 128)
    for _ in range(count):
        x = m.op("ADD", [m.conv(x, 128, 128, taps), x], m.y(dtype))
    return m.output(m.conv(x, 128, 4))


def count_kernels(m, target="native"):
    return assert_like_litert(m, target, dump_code=["tir"]).code["tir"].count("prim_func")


@pytest.mark.parametrize("target", ["native", "raspberry-pi-5"])
def test_residual_layers_share_a_kernel(target):
    assert count_kernels(residual_blocks(I8, 5), target) == 3


def test_a_zero_point_of_the_weights_goes_into_the_bias_too():
    assert_like_litert(residual_blocks(U8, 2))


def test_padded_layers_keep_their_zero_points():
    assert_like_litert(residual_blocks(I8, 2, taps=(3, 3)))
