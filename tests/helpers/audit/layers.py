"""Filters, matrix products, pooling and resizing."""

import itertools

from model_writer import NONE, RELU, RELU6, RELU_N1_TO_1, SAME, VALID
from support import F32, I8, I16

from audit.table import QUANTIZED, case


@case("CONV_2D DEPTHWISE_CONV_2D", F32, *QUANTIZED)
def convolution(m, name, dtype):
    is_depthwise = name == "DEPTHWISE_CONV_2D"

    def conv(shape, filters, taps, **form):
        form.setdefault("groups", None if is_depthwise else 1)
        return m.conv(m.x(shape, dtype), shape[3], filters, taps, **form)

    yield conv((2, 9, 8, 5), 10, (3, 3), activation=RELU6)
    uneven = {"stride": (2, 1), "dilation": (1, 2), "padding": VALID}
    yield conv((1, 11, 13, 6), 6, (2, 3), per_channel=False, **uneven)
    yield conv((1, 7, 6, 1), 9, (5, 4), stride=(2, 2), activation=RELU_N1_TO_1)
    if not is_depthwise:
        yield conv((1, 5, 6, 12), 9, (3, 3), groups=3)
    if dtype == I8:
        yield conv((1, 5, 6, 8), 8, (3, 3), stored="int4")
    if dtype == F32:
        yield conv((2, 6, 7, 8), 8, (3, 3), stored=I8, activation=RELU)
        yield conv((1, 6, 7, 8), 16, (3, 3), stride=(2, 2), stored=I8, per_channel=is_depthwise)
        filters = 4 if is_depthwise else 6
        weights = m.x((1 if is_depthwise else filters, 3, 3, 4))
        yield m.op(name, [m.x((1, 5, 5, 4)), weights, m.x((filters,))], stride_h=1, stride_w=1)


@case("FULLY_CONNECTED", F32, *QUANTIZED)
def fully_connected(m, name, dtype):
    yield m.dense(m.x((1, 37), dtype), 37, 71, RELU)
    yield m.dense(m.x((2, 7, 16), dtype), 16, 9, keep_num_dims=True, per_channel=True)
    yield m.dense(m.x((2, 3, 4, 5), dtype), 20, 3)
    x = m.x((3, 8), dtype)
    weights, _ = m.weights(x, (5, 8), per_channel=False)
    yield m.op(name, [x, weights, -1], m.y(dtype))
    if dtype in (F32, I8):
        yield m.dense(m.x((3, 32), dtype), 32, 8, stored="int4", per_channel=True)
    if dtype == F32:
        yield m.op(name, [m.x((3, 8)), m.x((5, 8)), m.x((5,))])
        for asymmetric, per_channel in itertools.product((False, True), repeat=2):
            x = m.x((3, 40))
            yield m.dense(x, 40, 21, RELU, I8, per_channel, asymmetric_quantize_inputs=asymmetric)


@case("BATCH_MATMUL", F32, I8, I16)
def batch_matmul(m, name, dtype):
    for adj_x, adj_y in itertools.product((False, True), repeat=2):
        left = m.x((2, 1, 13, 7) if adj_x else (2, 1, 7, 13), dtype)
        right = m.x((3, 19, 13) if adj_y else (3, 13, 19), dtype)
        yield m.op(name, [left, right], m.y(dtype, span=60), adj_x=adj_x, adj_y=adj_y)
    yield m.op(name, [m.x((2, 5, 16), dtype), m.c((16, 9), dtype)], m.y(dtype, span=60))
    if dtype == F32:
        for asymmetric in (False, True):
            operands = [m.x((2, 5, 16)), m.c((16, 9), I8, (0.01, 0), (-127, 127))]
            yield m.op(name, operands, asymmetric_quantize_inputs=asymmetric)


@case("TRANSPOSE_CONV", F32, *QUANTIZED)
def transpose_conv(m, name, dtype):
    for taps, stride, padding, size, has_bias, activation in (
        (2, 2, SAME, 10, True, RELU),
        (3, 2, SAME, 10, True, NONE),
        (3, 2, VALID, 11, True, NONE),
        (4, 3, SAME, 14, False, NONE),
        (3, 1, SAME, 5, False, NONE),
    ):
        x = m.x((1, 5, 5, 6), dtype)
        weights, bias = m.weights(x, (7, taps, taps, 6))
        operands = [m.constant([1, size, size, 7]), weights, x]
        if has_bias:
            operands.append(bias)
        options = {"padding": padding, "stride_h": stride, "stride_w": stride}
        yield m.op(name, operands, m.y(dtype), fused_activation_function=activation, **options)


@case("CONV_3D CONV_3D_TRANSPOSE", F32)
def convolution_3d(m, name, dtype):
    for stride, padding, size in ((1, SAME, 4), (2, SAME, 8), (2, VALID, 9)):
        if name == "CONV_3D":
            operands = [m.x((2, 5, 6, 7, 3)), m.c((2, 3, 3, 3, 4)), m.c((4,))]
        else:
            shape = m.constant([2, size, size, size, 5])
            operands = [shape, m.c((3, 3, 3, 5, 2)), m.x((2, 4, 4, 4, 2)), m.c((5,))]
        options = {"padding": padding, "stride_d": stride, "stride_h": stride, "stride_w": stride}
        yield m.op(name, operands, m.y(), fused_activation_function=RELU, **options)


@case("AVERAGE_POOL_2D MAX_POOL_2D", F32, *QUANTIZED)
@case("L2_POOL_2D", F32)
def pooling(m, name, dtype):
    for channels, taps, stride, padding, activation in (
        (37, 2, 2, VALID, NONE),
        (37, 3, 2, SAME, RELU),
        (3, 3, 1, SAME, NONE),
        (3, 9, 9, VALID, RELU6),
        (3, 5, 3, VALID, NONE),
    ):
        x = m.x((2, 9, 9, channels), dtype)
        window = {"filter_height": taps, "filter_width": taps}
        options = {"padding": padding, "stride_h": stride, "stride_w": stride}
        yield m.op(name, [x], fused_activation_function=activation, **window, **options)


@case("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", F32, *QUANTIZED)
def resize(m, name, dtype):
    for corners, centers in ((False, False), (True, False), (False, True)):
        for size in ((10, 12), (3, 17)):
            operands = [m.x((2, 5, 6, 3 if corners else 18), dtype), m.constant(size)]
            yield m.op(name, operands, align_corners=corners, half_pixel_centers=centers)


@case("RFFT2D", F32)
def fourier(m, name, dtype):
    for shape, lengths in (((3, 1, 64), (1, 64)), ((2, 5, 20), (4, 32)), ((2, 1, 400), (1, 512))):
        yield m.op(name, [m.x(shape), m.constant(lengths)], m.y("complex64"))
