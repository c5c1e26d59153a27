"""Random valid graphs, where fusion, aliasing and the memory plan meet in unlisted ways."""

import os
from typing import NamedTuple

import pytest
from support import F32, I8, U8, RandomModel, assert_like_litert

from tvm_tflite_ext.base.arithmetic import ceil_div

GRAPHS = int(os.environ.get("TFLITE_RANDOM_GRAPHS", "30"))
OPERATORS = 12


class Image(NamedTuple):
    tensor: int
    shape: tuple  # 1, height, width, channels


def convolution(m, x, earlier, is_pointwise=False, is_depthwise=False):
    _, height, width, channels = x.shape
    filters = channels if is_depthwise else int(m.rng.integers(1, 40))
    stride = int(m.rng.choice([1, 1, 2]))
    taps = (1, 1) if is_pointwise else tuple(m.rng.choice([1, 2, 3, 3, 3, 5], 2).tolist())
    options = {"activation": int(m.rng.integers(4)), "groups": None if is_depthwise else 1}
    result = m.conv(x.tensor, channels, filters, taps, (stride, stride), **options)
    return Image(result, (1, ceil_div(height, stride), ceil_div(width, stride), filters))


def pointwise(m, x, earlier):
    return convolution(m, x, earlier, is_pointwise=True)


def depthwise(m, x, earlier):
    return convolution(m, x, earlier, is_depthwise=True)


def arithmetic(m, x, earlier):
    def broadcasts(other):
        return all(size in (1, full) for size, full in zip(other.shape, x.shape, strict=True))

    dtype = m.dtype_of(x.tensor)
    partners = [other.tensor for other in earlier if broadcasts(other)]
    partner = int(m.rng.choice([*partners, m.c(x.shape[-1:], dtype)]))
    name = m.rng.choice(["ADD", "SUB", "MUL"])
    return Image(m.op(name, [x.tensor, partner], m.y(dtype)), x.shape)


def activation(m, x, earlier):
    name = m.rng.choice(["RELU", "HARD_SWISH", "RELU6"])
    return Image(m.op(name, [x.tensor], m.y(m.dtype_of(x.tensor))), x.shape)


def transpose(m, x, earlier):
    axes = [0, *m.rng.permutation([1, 2, 3])]
    shape = tuple(x.shape[axis] for axis in axes)
    return Image(m.op("TRANSPOSE", [x.tensor, m.constant(axes)]), shape)


def concatenation(m, x, earlier):
    axis = int(m.rng.integers(1, 4))
    other = x.tensor
    if m.rng.random() < 0.7:
        dtype = m.dtype_of(x.tensor)
        other = m.op("MAXIMUM", [x.tensor, m.constant(m.values((), dtype), dtype)])
    shape = list(x.shape)
    shape[axis] *= 2
    return Image(m.op("CONCATENATION", [x.tensor, other], axis=axis), tuple(shape))


def corner(m, x, earlier):
    begin = []
    for size in x.shape:
        start = int(m.rng.integers(size))
        begin.append(start if m.rng.random() < 0.4 else 0)
    shape = tuple(size - start for size, start in zip(x.shape, begin, strict=True))
    return Image(m.op("SLICE", [x.tensor, m.constant(begin), m.constant([-1] * 4)]), shape)


def padding(m, x, earlier):
    widths = m.rng.integers(3, size=(4, 2))
    widths[0] = 0
    if m.rng.random() >= 0.3:
        widths[3] = 0
    shape = tuple((x.shape + widths.sum(1)).tolist())
    return Image(m.op("PAD", [x.tensor, m.constant(widths)]), shape)


def mean(m, x, earlier):
    axes = [[1, 2], [3], [1]][m.rng.integers(3)]
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    operands = [x.tensor, m.constant(axes)]
    return Image(m.op("MEAN", operands, m.y(m.dtype_of(x.tensor)), keep_dims=True), shape)


def reshape(m, x, earlier):
    _, height, width, channels = x.shape
    result = m.op("RESHAPE", [x.tensor, m.constant([1, width, -1, height])], table=False)
    return Image(result, (1, width, channels, height))


STEPS = (
    pointwise, convolution, depthwise, arithmetic, arithmetic, activation,
    transpose, concatenation, corner, padding, mean, reshape,
)  # fmt: skip


def random_graph(seed):
    m = RandomModel(seed)
    shape = (1, *m.rng.integers(1, 14, 3).tolist())
    images = [Image(m.x(shape, (F32, I8, U8)[seed % 3]), shape)]
    for _ in range(OPERATORS):
        recent = images[max(len(images) - m.rng.geometric(0.5), 0)]
        step = STEPS[m.rng.integers(len(STEPS))]
        images.append(step(m, recent, images))
    read = {index for operator in m.graph.operators for index in operator.inputs}
    for image in images[1:]:
        if image.tensor not in read or m.rng.random() < 0.1:
            m.output(image.tensor)
    return m


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_equals_litert(seed):
    target = "raspberry-pi-5" if seed % 5 == 0 else "native"
    assert_like_litert(random_graph(seed), target, threads=1 + seed % 2)
