"""Random valid graphs, where fusion, aliasing and the memory plan meet in unlisted ways."""

import os
from typing import NamedTuple

import pytest
from guarded import run_guarded
from model_writer import SAME, type_code
from support import (
    CORTEX_M_TARGETS,
    F32,
    I8,
    I32,
    U8,
    RandomModel,
    assert_equal,
    assert_like_litert,
    litert,
    run,
)

import tvm_tflite_ext as ext
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.sizes import (
    are_fixed,
    evaluate,
    highest,
    lowest,
    product,
    symbol,
    symbols_in,
)
from tvm_tflite_ext.passes import strips

GRAPHS = int(os.environ.get("TFLITE_RANDOM_GRAPHS", "20"))
OPERATORS = 12
# No step is taken from a tensor that can be larger.
MOST_ELEMENTS = 200_000


class Image(NamedTuple):
    tensor: int
    shape: tuple  # Batch, height, width and channels. Any of them may vary.


def convolution(m, x, earlier, is_pointwise=False, is_depthwise=False):
    batch, height, width, channels = x.shape
    if not are_fixed([channels]):
        return transpose(m, x, earlier)
    filters = channels if is_depthwise else int(m.rng.integers(1, 40))
    stride = int(m.rng.choice([1, 1, 2]))
    taps = (1, 1) if is_pointwise else tuple(m.rng.choice([1, 2, 3, 3, 3, 5], 2).tolist())
    options = {"activation": int(m.rng.integers(4)), "groups": None if is_depthwise else 1}
    result = m.conv(x.tensor, channels, filters, taps, (stride, stride), **options)
    return Image(result, (batch, ceil_div(height, stride), ceil_div(width, stride), filters))


def pointwise(m, x, earlier):
    return convolution(m, x, earlier, is_pointwise=True)


def depthwise(m, x, earlier):
    return convolution(m, x, earlier, is_depthwise=True)


def arithmetic(m, x, earlier):
    def broadcasts(other):
        return all(size in (1, full) for size, full in zip(other.shape, x.shape, strict=True))

    dtype = m.dtype_of(x.tensor)
    partners = [other.tensor for other in earlier if broadcasts(other)]
    per_channel = x.shape[-1:] if are_fixed(x.shape[-1:]) else (1,)
    partner = int(m.rng.choice([*partners, m.c(per_channel, dtype)]))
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
        start = int(m.rng.integers(lowest(size)))
        begin.append(start if m.rng.random() < 0.4 else 0)
    shape = tuple(size - start for size, start in zip(x.shape, begin, strict=True))
    return Image(m.op("SLICE", [x.tensor, m.constant(begin), m.constant([-1] * 4)]), shape)


def padding(m, x, earlier):
    widths = m.rng.integers(3, size=(4, 2))
    widths[0] = 0
    if m.rng.random() >= 0.3:
        widths[3] = 0
    shape = tuple(size + added for size, added in zip(x.shape, widths.sum(1).tolist(), strict=True))
    return Image(m.op("PAD", [x.tensor, m.constant(widths)]), shape)


def mean(m, x, earlier):
    axes = [[1, 2], [3], [1]][m.rng.integers(3)]
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    operands = [x.tensor, m.constant(axes)]
    return Image(m.op("MEAN", operands, m.y(m.dtype_of(x.tensor)), keep_dims=True), shape)


def reshape(m, x, earlier):
    """To a shape that the model computes, if sizes vary."""
    batch, height, width, channels = x.shape
    if are_fixed(x.shape):
        wanted = m.constant([batch, width, -1, height])
    else:
        shape = m.op("SHAPE", [x.tensor], m.y(I32), out_type=type_code(I32))
        wanted = m.op("GATHER", [shape, m.constant([0, 2, 3, 1])])
    result = m.op("RESHAPE", [x.tensor, wanted], table=False)
    return Image(result, (batch, width, channels, height))


def pooling(m, x, earlier):
    batch, height, width, channels = x.shape
    if not are_fixed([channels]):
        return transpose(m, x, earlier)
    taps, stride = int(m.rng.integers(1, 4)), int(m.rng.integers(1, 3))
    window = {"filter_height": taps, "filter_width": taps, "stride_h": stride, "stride_w": stride}
    name = m.rng.choice(["MAX_POOL_2D", "AVERAGE_POOL_2D"])
    result = m.op(name, [x.tensor], padding=SAME, **window)
    return Image(result, (batch, ceil_div(height, stride), ceil_div(width, stride), channels))


def maximum(m, x, earlier):
    axis = int(m.rng.integers(4))
    result = m.op("REDUCE_MAX", [x.tensor, m.constant([axis])], keep_dims=True)
    return Image(result, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))


def softmax(m, x, earlier):
    dtype = m.dtype_of(x.tensor)
    quantization = {F32: None, I8: (1 / 256, -128), U8: (1 / 256, 0)}[dtype]
    return Image(m.op("SOFTMAX", [x.tensor], m.y(dtype, quantization), beta=1.0), x.shape)


def gather(m, x, earlier):
    axis, count = m.rng.integers((0, 1), (4, 6)).tolist()
    indices = m.rng.integers(lowest(x.shape[axis]), size=count)
    result = m.op("GATHER", [x.tensor, m.constant(indices)], axis=axis)
    return Image(result, (*x.shape[:axis], count, *x.shape[axis + 1 :]))


def reverse(m, x, earlier):
    return Image(m.op("REVERSE_V2", [x.tensor, m.constant([m.rng.integers(4)])]), x.shape)


def scores(m, x, earlier):
    """Each row times each other, as in attention."""
    dtype = m.dtype_of(x.tensor)
    if dtype == U8:
        return softmax(m, x, earlier)
    result = m.op("BATCH_MATMUL", [x.tensor, x.tensor], m.y(dtype, span=40.0), adj_y=True)
    return Image(result, (*x.shape[:3], x.shape[2]))


STEPS = (
    pointwise, convolution, depthwise, arithmetic, arithmetic, activation,
    transpose, concatenation, corner, padding, mean, reshape,
)  # fmt: skip
MORE_STEPS = (pooling, maximum, softmax, gather, reverse, scores)


def add_steps(m, first, steps, most_elements=MOST_ELEMENTS):
    images = [first]
    for _ in range(OPERATORS):
        small = [image for image in images if highest(product(image.shape)) <= most_elements]
        recent = small[max(len(small) - m.rng.geometric(0.5), 0)]
        step = steps[m.rng.integers(len(steps))]
        images.append(step(m, recent, images))
    read = {index for operator in m.graph.operators for index in operator.inputs}
    for image in images[1:]:
        if image.tensor not in read or m.rng.random() < 0.1:
            m.output(image.tensor)
    return images


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_equals_litert(seed):
    m = RandomModel(seed)
    shape = (1, *m.rng.integers(1, 14, 3).tolist())
    add_steps(m, Image(m.x(shape, (F32, I8, U8)[seed % 3]), shape), STEPS)
    target = "raspberry-pi-5" if seed % 5 == 0 else "native"
    assert_like_litert(m, target, threads=1 + seed % 2)


@pytest.mark.parametrize("seed", range(GRAPHS // 5))
def test_equals_litert_on_a_cortex_m(seed):
    m = RandomModel(("cortex-m", seed))
    shape = (1, *m.rng.integers(1, 14, 3).tolist())
    dtype = (I8, U8, I8, F32, I8)[seed % 5]
    add_steps(m, Image(m.x(shape, dtype), shape), STEPS + MORE_STEPS, MOST_ELEMENTS // 40)
    assert_like_litert(m, CORTEX_M_TARGETS[seed % 3])


@pytest.mark.parametrize("seed", range(GRAPHS // 5))
def test_layers_that_share_memory_equal_litert_on_a_cortex_m(seed, monkeypatch):
    """Results overlap their inputs, and strips pay at any size."""
    monkeypatch.setattr(strips, "_LEAST_SAVED_BYTES", 1)
    monkeypatch.setattr(strips, "_LEAST_GAIN", -1)
    m = RandomModel(("chain", seed))
    shape = (1 + (seed % 7 == 5), *m.rng.integers((8, 2, 1), (40, 14, 14)).tolist())
    images = [Image(m.x(shape, (I8, I8, I8, U8)[seed % 4]), shape)]
    steps = (convolution, pointwise, depthwise, depthwise, pooling, arithmetic)
    for _ in range(OPERATORS // 2):
        images.append(steps[m.rng.integers(len(steps))](m, images[-1], images))
    m.output(pointwise(m, images[-1], images).tensor)
    assert_like_litert(m, CORTEX_M_TARGETS[seed % 3])


def varying_shape(rng):
    """Channels seldom vary, and some sizes are tied."""
    shape = [int(size) for size in (rng.integers(1, 3), *rng.integers(1, 14, 3))]
    while are_fixed(shape):
        for axis, share in enumerate([0.4, 0.6, 0.6, 0.15]):
            low = int(rng.choice([1, 1, 2, 5]))
            high = low + int(rng.integers(1, 36 if axis else 3))
            if rng.random() < share:
                shape[axis] = symbol("nhwc"[axis], low, high)
    if rng.random() < 0.15 and not are_fixed([shape[1]]):
        shape[2] = shape[1]
    return tuple(shape)


def written(size):
    return size if isinstance(size, int) else f"{size}={lowest(size)}..{highest(size)}"


def actual_shapes(rng, shape):
    """The largest, the smallest, and some between."""
    symbols = symbols_in(*shape)
    choices = [{each: each.high for each in symbols}, {each: each.low for each in symbols}]
    for _ in range(3):
        choices.append({each: int(rng.integers(each.low, each.high + 1)) for each in symbols})
    return [[evaluate(size, values) for size in shape] for values in choices]


@pytest.mark.parametrize("seed", range(GRAPHS // 3))
def test_equals_litert_where_sizes_vary(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("tvm_tflite_ext.plan.planner._PARALLEL_CYCLES", 0)
    m = RandomModel(seed)
    dtype, shape = (F32, I8, U8)[seed % 3], varying_shape(m.rng)
    x = m.input(list(map(highest, shape)), dtype, m.q(dtype), "x")
    for image in add_steps(m, Image(x, shape), STEPS + MORE_STEPS):
        # Without it, LiteRT's SLICE keeps the shape of its first run.
        m.graph.tensors[image.tensor].shapeSignature = [-1] * len(shape)
    target = "raspberry-pi-5" if seed % 5 == 0 else "native"
    package = ext.compile(m.content(), target, input_shapes={"x": tuple(map(written, shape))})
    executor, reference = package.executor(1 + seed % 2), litert(m.content())
    for actual in actual_shapes(m.rng, shape):
        inputs = [m.values(actual, dtype)]
        wanted = reference.run(inputs)
        assert_equal(run(executor, inputs), wanted)
        if target == "native":
            for outputs in run_guarded(package, inputs, tmp_path):
                assert_equal(outputs, wanted)
