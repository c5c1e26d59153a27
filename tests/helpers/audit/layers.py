"""Filters, matrix products, pooling and resizing."""

import itertools

from model_writer import RELU, RELU6, RELU_N1_TO_1, SAME, VALID
from support import F32, I8, I16

from audit.table import QUANTIZED, case


@case("CONV_2D DEPTHWISE_CONV_2D", F32, *QUANTIZED)
def convolution(m, name, dtype):
    groups = None if name == "DEPTHWISE_CONV_2D" else 1
    yield m.conv(m.x((2, 9, 8, 5), dtype), 5, 10, (3, 3), groups=groups, activation=RELU6)
    yield m.conv(
        m.x((1, 11, 13, 6), dtype),
        6,
        6,
        (2, 3),
        (2, 1),
        (1, 2),
        VALID,
        groups=groups,
        per_channel=False,
    )
    yield m.conv(
        m.x((1, 7, 6, 1), dtype), 1, 9, (5, 4), (2, 2), groups=groups, activation=RELU_N1_TO_1
    )
    if groups:
        yield m.conv(m.x((1, 5, 6, 12), dtype), 12, 9, (3, 3), groups=3)
    if dtype == I8:
        yield m.conv(m.x((1, 5, 6, 8), dtype), 8, 8, (3, 3), groups=groups, stored="int4")
    if dtype == F32:
        yield m.conv(m.x((2, 6, 7, 8)), 8, 8, (3, 3), groups=groups, stored=I8, activation=RELU)
        yield m.conv(
            m.x((1, 6, 7, 8)),
            8,
            16,
            (3, 3),
            (2, 2),
            groups=groups,
            stored=I8,
            per_channel=groups is None,
        )
        weights = m.x((1, 3, 3, 4) if groups is None else (6, 3, 3, 4))
        yield m.op(
            name,
            [m.x((1, 5, 5, 4)), weights, m.x((4 if groups is None else 6,))],
            stride_h=1,
            stride_w=1,
        )


@case("FULLY_CONNECTED", F32, *QUANTIZED)
def fully_connected(m, name, dtype):
    yield m.dense(m.x((1, 37), dtype), 37, 71, RELU)
    yield m.dense(m.x((2, 7, 16), dtype), 16, 9, keep_num_dims=True, per_channel=True)
    yield m.dense(m.x((2, 3, 4, 5), dtype), 20, 3)
    x = m.x((3, 8), dtype)
    yield m.op(name, [x, m.weights(x, (5, 8), per_channel=False)[0], -1], m.y(dtype))
    if dtype in (F32, I8):
        yield m.dense(m.x((3, 32), dtype), 32, 8, stored="int4", per_channel=True)
    if dtype == F32:
        yield m.op(name, [m.x((3, 8)), m.x((5, 8)), m.x((5,))])
        for asymmetric, per_channel in itertools.product((False, True), repeat=2):
            yield m.dense(
                m.x((3, 40)), 40, 21, RELU, I8, per_channel, asymmetric_quantize_inputs=asymmetric
            )


@case("BATCH_MATMUL", F32, I8, I16)
def batch_matmul(m, name, dtype):
    for adj_x, adj_y in itertools.product((False, True), repeat=2):
        a, b = (2, 1, 13, 7) if adj_x else (2, 1, 7, 13), (3, 19, 13) if adj_y else (3, 13, 19)
        yield m.op(
            name, [m.x(a, dtype), m.x(b, dtype)], m.y(dtype, span=60), adj_x=adj_x, adj_y=adj_y
        )
    yield m.op(name, [m.x((2, 5, 16), dtype), m.c((16, 9), dtype)], m.y(dtype, span=60))
    if dtype == F32:
        for asymmetric in (False, True):
            yield m.op(
                name,
                [m.x((2, 5, 16)), m.c((16, 9), I8, (0.01, 0), (-127, 127))],
                asymmetric_quantize_inputs=asymmetric,
            )


@case("TRANSPOSE_CONV", F32, *QUANTIZED)
def transpose_conv(m, name, dtype):
    for taps, stride, padding, size in (
        (2, 2, SAME, 10),
        (3, 2, SAME, 10),
        (3, 2, VALID, 11),
        (4, 3, SAME, 14),
        (3, 1, SAME, 5),
    ):
        x = m.x((1, 5, 5, 6), dtype)
        weights, bias = m.weights(x, (7, taps, taps, 6))
        operands = [m.constant([1, size, size, 7]), weights, x, bias][: 3 + (stride == 2)]
        yield m.op(
            name,
            operands,
            m.y(dtype),
            padding=padding,
            stride_h=stride,
            stride_w=stride,
            fused_activation_function=taps == 2,
        )


@case("CONV_3D CONV_3D_TRANSPOSE", F32)
def convolution_3d(m, name, dtype):
    for stride, padding, size in ((1, SAME, 4), (2, SAME, 8), (2, VALID, 9)):
        options = {
            "padding": padding,
            "stride_d": stride,
            "stride_h": stride,
            "stride_w": stride,
            "fused_activation_function": RELU,
        }
        if name == "CONV_3D":
            yield m.op(name, [m.x((2, 5, 6, 7, 3)), m.c((2, 3, 3, 3, 4)), m.c((4,))], **options)
        else:
            yield m.op(
                name,
                [
                    m.constant([2, size, size, size, 5]),
                    m.c((3, 3, 3, 5, 2)),
                    m.x((2, 4, 4, 4, 2)),
                    m.c((5,)),
                ],
                m.y(),
                **options,
            )


@case("AVERAGE_POOL_2D MAX_POOL_2D", F32, *QUANTIZED)
@case("L2_POOL_2D", F32)
def pooling(m, name, dtype):
    for taps, stride, padding, activation in (
        (2, 2, VALID, 0),
        (3, 2, SAME, RELU),
        (3, 1, SAME, 0),
        (9, 9, VALID, RELU6),
        (5, 3, VALID, 0),
    ):
        options = {
            "filter_height": taps,
            "filter_width": taps,
            "stride_h": stride,
            "stride_w": stride,
            "padding": padding,
        }
        yield m.op(
            name,
            [m.x((2, 9, 9, 37 if stride == 2 else 3), dtype)],
            fused_activation_function=activation,
            **options,
        )


@case("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", F32, *QUANTIZED)
def resize(m, name, dtype):
    for (corners, centers), size in itertools.product(
        ((False, False), (True, False), (False, True)), ((10, 12), (3, 17))
    ):
        yield m.op(
            name,
            [m.x((2, 5, 6, 3 if corners else 18), dtype), m.constant(size)],
            align_corners=corners,
            half_pixel_centers=centers,
        )


@case("RFFT2D", F32)
def fourier(m, name, dtype):
    for shape, lengths in (((3, 1, 64), (1, 64)), ((2, 5, 20), (4, 32)), ((1, 400), (1, 512))):
        yield m.op(name, [m.x(shape), m.constant(lengths)], m.y("complex64"))
