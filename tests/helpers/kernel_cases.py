"""For each kernel family, a model whose sizes fall below, at and above every tile."""

import numpy as np
from model_writer import NONE, RELU, RELU6, SAME, VALID
from support import F32, I8, I32, U8, RandomModel
from transformer_cases import attention, narrow_weights, sampled_layers


def pointwise(m, dtype):
    for width, depth, filters in (
        (1, 64, 131),
        (1, 5, 1),
        (2, 8, 8),
        (7, 19, 17),
        (12, 32, 64),
        (49, 24, 33),
        (203, 4, 15),
    ):
        x = m.x((1, 1, width, depth), dtype)
        yield m.conv(x, depth, filters, activation=RELU if width % 2 else NONE)
    yield m.dense(m.x((5, 45), dtype), 45, 20)


def spatial(m, dtype):
    yield m.conv(m.x((2, 13, 17, 3), dtype), 3, 32, (3, 3), (2, 2), activation=RELU6)
    yield m.conv(m.x((1, 4, 2, 16), dtype), 16, 9, (3, 3))
    yield m.conv(m.x((1, 9, 11, 6), dtype), 6, 18, (2, 3), (1, 2), (2, 1), VALID)
    yield m.conv(m.x((1, 6, 7, 12), dtype), 12, 10, (3, 2), dilation=(1, 3), groups=2)
    yield m.conv(m.x((2, 300, 1, 40), dtype), 40, 5, (5, 1))
    yield m.conv(m.x((1, 15, 18, 32), dtype), 32, 33, (3, 3), activation=RELU)
    yield m.conv(m.x((2, 9, 11, 17), dtype), 17, 83 if dtype == F32 else 19, (3, 3), padding=VALID)
    # Some of its phases lack the first row or column of taps.
    x = m.x((1, 3, 5, 18), dtype)
    weights, bias = m.weights(x, (34, 3, 3, 18))
    operands = [m.constant([1, 6, 10, 34]), weights, x, bias]
    yield m.op("TRANSPOSE_CONV", operands, m.y(dtype), stride_h=2, stride_w=2)


def few_filters(m):
    """Each filter takes several lanes, and a run of the window may end inside a unit."""
    for size, channels, filters, taps, stride, groups in (
        ((1, 1), 301, 1, 1, 1, 1),
        ((5, 29), 16, 1, 1, 1, 1),
        ((4, 13), 9, 2, 1, 1, 1),
        ((9, 26), 3, 8, 3, 2, 1),
        ((6, 3), 5, 3, 3, 1, 1),
        ((3, 14), 12, 6, 2, 1, 3),
    ):
        x = m.x((2, *size, channels))
        y = m.conv(x, channels, filters, (taps, taps), (stride, stride), groups=groups)
        y = m.op("PRELU", [y, m.c((filters,))], m.y())
        one_for_each_pixel = m.x((2, *(len(range(0, n, stride)) for n in size), 1))
        yield m.op("ADD", [y, one_for_each_pixel], m.y())
    yield m.op("QUANTIZE", [m.conv(m.x((1, 3, 7, 10)), 10, 2)], m.y(I8))


def depthwise(m, dtype):
    for size, channels, taps, stride, dilation, padding in (
        ((7, 21), 19, 3, 1, 1, SAME),
        ((8, 8), 32, 3, 2, 1, SAME),
        ((2, 2), 3, 3, 1, 1, SAME),
        ((9, 9), 8, 5, 1, 1, VALID),
        ((6, 11), 16, 3, 1, 2, SAME),
        ((19, 1), 9, 7, 2, 1, SAME),
        ((70, 1), 37, 67, 1, 1, SAME),
    ):
        x = m.x((1, *size, channels), dtype)
        window = (taps, 1 if size[1] == 1 else taps)
        strides, dilations = (stride, stride), (dilation, dilation)
        activation = RELU if stride > 1 else NONE
        yield m.conv(x, channels, channels, window, strides, dilations, padding, activation, None)


def _product(m, dtype, rows, depth, columns):
    left = m.x((2, rows, depth), dtype)
    right = m.x((2, depth, columns), dtype)
    return m.op("BATCH_MATMUL", [left, right], m.y(dtype, span=50))


def matmul(m, dtype):
    if dtype != U8:
        for sizes in ((1, 1, 1), (5, 7, 9), (6, 16, 16), (140, 10, 35)):
            yield _product(m, dtype, *sizes)
        one_row = [m.x((2, 1, 37), dtype), m.x((2, 9, 37), dtype)]
        yield m.op("BATCH_MATMUL", one_row, m.y(dtype, span=50), adj_y=True)
    yield m.dense(m.x((3, 35)), 35, 18, stored=I8, asymmetric_quantize_inputs=dtype == U8)


def computed(m, dtype):
    """Filters that come at run time, and products of 16 bits."""
    for size, channels, filters, taps, groups in (
        ((1, 1), 70, 19, 1, 1),
        ((5, 7), 9, 33, 3, 1),
        ((4, 3), 10, 6, 2, 2),
        ((6, 9), 19, 19, 3, None),
    ):
        x = m.x((2, *size, channels), dtype)
        yield m.conv(x, channels, filters, (taps, taps), groups=groups, computed=True)
    if dtype == I8:
        for sizes in ((1, 3, 2), (7, 300, 11)):
            yield _product(m, "int16", *sizes)


def elementwise(m, dtype):
    for shape, other in (
        ((1,), (1,)),
        ((31,), (31,)),
        ((64,), ()),
        ((4133,), (4133,)),
        ((37, 3), (3,)),
        ((9, 21), (9, 1)),
    ):
        yield m.op("ADD", [m.x(shape, dtype), m.x(other, dtype)], m.y(dtype))
    yield m.op("MUL", [m.x((3, 70), dtype), m.x((70,), dtype)], m.y(dtype))
    yield m.op("HARD_SWISH", [m.x((333,), dtype)], m.y(dtype))
    yield m.op("LEAKY_RELU", [m.x((333,), dtype)], m.y(dtype), alpha=0.1)
    yield m.op("QUANTIZE", [m.x((77,), dtype)], m.y(I8))
    yield m.op("RESIZE_BILINEAR", [m.x((1, 3, 4, 5), dtype), m.constant([7, 9])])


def reductions(m, dtype):
    for shape, axis in (
        ((3, 1), 1),
        ((19, 5), 1),
        ((2, 64), 1),
        ((3, 131), 1),
        ((2, 9, 3), 1),
        ((7, 133), 0),
        ((131, 71), 0),
    ):
        x = m.x(shape, dtype)
        yield m.op("MEAN", [x, m.constant([axis])], m.y(dtype))
        yield m.op("REDUCE_MAX", [x, m.constant([axis])])
    probabilities = {I8: (1 / 256, -128), U8: (1 / 256, 0)}.get(dtype)
    yield m.op("SOFTMAX", [m.x((3, 37), dtype)], m.y(dtype, probabilities), beta=1)
    for name, channels in (("MAX_POOL_2D", 3), ("MAX_POOL_2D", 64), ("AVERAGE_POOL_2D", 37)):
        x = m.x((1, 5, 6, channels), dtype)
        yield m.op(name, [x], filter_height=3, filter_width=3, stride_h=2, stride_w=2)


def movement(m, dtype):
    q = m.q(dtype)
    for rows, columns in ((3, 1), (3, 70), (17, 35), (48, 32)):
        x = m.x((rows, columns), dtype, q)
        yield m.op("TRANSPOSE", [x, m.constant([1, 0])])
        yield m.op("PAD", [x, m.constant([[1, 0], [2, 33]])])
        yield m.op("CONCATENATION", [x, m.x((rows, 5), dtype, q)], axis=1)
        yield m.op("GATHER", [x, m.x((4,), I32, bounds=(0, rows - 1))])
    for rows in (1024, 4096):  # The result's rows collide in the cache.
        yield m.op("TRANSPOSE", [m.x((rows, 19), dtype), m.constant([1, 0])])
    x = m.x((2, 150), dtype)
    yield m.op("TOPK_V2", [x, m.constant(5)], [m.like(x), m.y(I32)])


def fused(m, dtype):
    x = m.x((1, 9, 10, 12), dtype)
    padded = m.op("PAD", [x, m.constant([[0, 0], [1, 2], [2, 0], [0, 0]])])
    inner = m.op("HARD_SWISH", [m.conv(padded, 12, 20, (4, 3), padding=VALID)], m.y(dtype))
    inner = m.conv(inner, 20, 20, (3, 3), groups=None)
    inner = m.op("PRELU", [inner, m.c((20,), dtype)], m.y(dtype))
    yield m.op("ADD", [m.conv(inner, 20, 12), x], m.y(dtype), fused_activation_function=RELU)


_FOR_EACH_TYPE = (
    pointwise,
    spatial,
    depthwise,
    matmul,
    computed,
    elementwise,
    reductions,
    movement,
    fused,
)
FAMILIES = {f.__name__: f for f in (*_FOR_EACH_TYPE, few_filters, narrow_weights, attention)}


def kernel_model(family, dtypes=(F32, I8, U8)):
    model, layers = RandomModel(family), FAMILIES[family]
    if layers not in _FOR_EACH_TYPE:
        return model.output(*layers(model))
    return model.output(*(output for dtype in dtypes for output in layers(model, dtype)))


def sampler_model():
    """A few kernels that between them use all that an instruction set supplies."""
    m = RandomModel("sampler")
    for dtype, filters in ((F32, 24), (I8, 37), (U8, 8)):
        x = m.x((1, 3, 7, 19), dtype)
        m.output(m.conv(x, 19, filters, (2, 2)))
        m.output(m.conv(x, 19, 19, (3, 1), groups=None))
    m.output(m.op("HARD_SWISH", [m.x((333,), I8)], m.y(I8)))
    m.output(m.op("LEAKY_RELU", [m.x((333,), I8)], m.y(I8), alpha=0.1))
    m.output(m.op("RSQRT", [m.op("EXP", [m.x((77,))])]))
    m.output(m.conv(m.x((1, 2, 3, 7), I8), 7, 5, (2, 2), computed=True))
    return m.output(_product(m, I8, 5, 7, 9), *sampled_layers(m))


def extreme_model():
    model = RandomModel()
    x = model.x((1, 3, 5, 64), I8, (1, 127), (-128, -128))
    for value, scale in ((-128, 2e4), (127, 2e4), (-128, 1e12)):
        weights = model.constant(np.full((5, 1, 1, 64), value), I8, (1, 0))
        bias = model.constant([0, 1, -1, 2**30, -(2**30)], I32, (1, 0))
        result = model.y(I8, (scale, 0))
        model.output(model.op("CONV_2D", [x, weights, bias], result, stride_h=1, stride_w=1))
    for dtype, value in ((I8, -128), (U8, 255)):
        x = model.x((300, 40), dtype, (1, 0), (value, value))
        model.output(model.op("MEAN", [x, model.constant([0])], model.y(dtype, (2, 0))))
    return model


def halves_model():
    """Each channel has its own factor, and a bias that centers its 256 inputs' sums on a half."""
    random, model, channels = np.random.default_rng(0), RandomModel(), 256
    x = model.x((1, 1, 256, 1), I8, (1, 0))
    weights_shape = (channels, 1, 1, 1)
    # The last sums are too large for a float32.
    for least_exponent, activation in ((-8, NONE), (-15, NONE), (-15, RELU), (-23, NONE)):
        exponents = random.uniform(least_exponent, least_exponent + 7, channels)
        exponents[::4] = exponents[::4].round()
        factors = np.exp2(exponents).astype(np.float32)
        halves = random.integers(-100, 100, channels) + 0.5
        quantization = (factors, np.zeros(channels, int))
        weights = model.constant(np.ones(weights_shape), I8, quantization)
        bias = model.constant((halves / factors).round(), I32, quantization)
        options = {"stride_h": 1, "stride_w": 1, "fused_activation_function": activation}
        model.output(model.op("CONV_2D", [x, weights, bias], model.y(I8, (1, 0)), **options))

    return model, [np.arange(-128, 128, dtype=np.int8).reshape(1, 1, 256, 1)]
