"""Layers that run strip by strip on a microcontroller."""

import pytest
from support import F32, I8, RandomModel, assert_like_litert

import tvm_tflite_ext as ext
from tvm_tflite_ext.passes import strips

SIZE = 48


def expanding(m, dtype):
    x = m.conv(m.x((1, SIZE, 9, 2), dtype), 2, 32, (3, 3))
    x = m.conv(x, 32, 32, (3, 3), (2, 2), groups=None)
    return m.conv(x, 32, 4)


def with_a_residual(m, dtype):
    skip = m.conv(m.x((1, SIZE, 9, 2), dtype), 2, 8)
    x = m.conv(m.conv(skip, 8, 48), 48, 48, (3, 3), groups=None)
    x = m.op("ADD", [m.conv(x, 48, 8), skip], m.y(dtype))
    return m.op("AVERAGE_POOL_2D", [x], filter_height=3, filter_width=3, stride_h=2, stride_w=2)


@pytest.mark.parametrize(
    ("layers", "dtype"), [(expanding, I8), (with_a_residual, I8), (expanding, F32)]
)
def test_strips_lower_the_peak(layers, dtype, monkeypatch):
    m = RandomModel()
    m.output(layers(m, dtype))
    in_strips = assert_like_litert(m, "cortex-m4")
    monkeypatch.setattr(strips, "_LEAST_GAIN", float("inf"))
    assert in_strips.workspace_bytes < 0.6 * ext.compile(m.content(), "cortex-m4").workspace_bytes


def test_a_tensor_that_is_wanted_whole_is_left_alone():
    m = RandomModel()
    x = m.conv(m.conv(m.x((1, SIZE, 9, 2), I8), 2, 32), 32, 32)
    m.output(m.dense(x, SIZE * 9 * 32, 1))
    assert len(ext.compile(m.content(), "cortex-m4").manifest.kernels) == 3
