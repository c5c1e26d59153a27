"""The audit: one-operator models for the builtins that LiteRT runs, over types, ranks and options.

A case adds its operator to a model in each of its forms, and yields the outputs.
"""

import itertools

from model_writer import RELU, RELU6, RELU_N1_TO_1, SAME, TANH, VALID, type_code
from support import F32, I8, I16, I32, I64, U8, RandomModel

CASES = {}
QUANTIZED = (I8, U8, I16)
MOVED = (F32, I32, I64, *QUANTIZED)
BROADCASTS = [
    ((2, 3, 5, 19), (2, 3, 5, 19)),
    ((2, 7, 3), (3,)),
    ((4, 1, 9), (5, 1)),
    ((), (33,)),
    ((2, 1, 2, 3, 2), (3, 1, 1, 2)),
]


def case(names, *types):
    def register(function):
        CASES.update({(name, dtype): function for name in names.split() for dtype in types})
        return function

    return register


def model_for(name, dtype):
    model = RandomModel((name, dtype))
    return model.output(*CASES[name, dtype](model, name, dtype))


@case("ADD SUB MUL", F32, I32, I64, *QUANTIZED)
def arithmetic(m, name, dtype):
    for (a, b), activation in zip(BROADCASTS, (0, RELU, RELU6, RELU_N1_TO_1, 0), strict=True):
        options = {} if name == "MUL" else {"pot_scale_int16": False}
        yield m.op(
            name, [m.x(a, dtype), m.x(b, dtype)], m.y(dtype, span=8), fused_activation_function=activation, **options
        )
    yield m.op(name, [m.c((5,), dtype), m.x((3, 5), dtype)], m.y(dtype), **options)


@case("MAXIMUM MINIMUM", *MOVED)
@case("SQUARED_DIFFERENCE", F32, I32, I8)
@case("BITWISE_XOR", I8, U8, I16, I32)
@case("PRELU", F32, I8, U8)
def binary(m, name, dtype):
    q = m.q(dtype) if name in ("MAXIMUM", "MINIMUM") else "auto"
    for a, b in BROADCASTS[: 2 if name == "PRELU" else 4]:
        yield m.op(name, [m.x(a, dtype, q), m.x(b, dtype, q)], m.y(dtype, q, span=20))


@case("FLOOR_DIV FLOOR_MOD", F32, I32, I8, I16)
@case("DIV", F32, I32)
def division(m, name, dtype):
    for (a, b), bounds in zip(BROADCASTS[:4], itertools.cycle([(1, 9), (-9, -2)])):
        yield m.op(name, [m.x(a, dtype, None), m.x(b, dtype, None, bounds)])


@case("POW", F32, I32)
@case("RIGHT_SHIFT", I8, U8, I16, I32)
@case("ATAN2", F32, "float64")
def same_shapes(m, name, dtype):
    yield m.op(name, [m.x((3, 7), dtype, None, (1, 5) if name == "POW" else None), m.x((3, 7), dtype, None, (0, 6))])
    yield m.op(name, [m.x((9,), dtype, None), m.constant([2] * (1 if name == "POW" else 9), dtype)])


@case("ADD_N", F32, I32)
def add_n(m, name, dtype):
    yield m.op(name, [m.x((3, 11), dtype) for _ in range(4)])


@case("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", F32, I32, I64, I8, U8)
@case("LOGICAL_AND LOGICAL_OR", "bool")
def comparison(m, name, dtype):
    bounds = (-2, 2) if dtype in (I32, I64) else None
    for a, b in BROADCASTS[:4]:
        yield m.op(name, [m.x(a, dtype, bounds=bounds), m.x(b, dtype, bounds=bounds)], m.y("bool"))


@case("SELECT SELECT_V2", "bool", *MOVED)
def select(m, name, dtype):
    q = m.q(dtype)
    for condition, other in [((4, 9), (4, 9)), ((4,), (4, 9)) if name == "SELECT" else ((4, 1), (9,))]:
        yield m.op(name, [m.x(condition, "bool"), m.x((4, 9), dtype, q), m.x(other, dtype, q)], m.y(dtype, q))


@case("RELU RELU6 LEAKY_RELU GELU", F32, *QUANTIZED)
@case("RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH", F32, I8, U8)
@case("ABS EXP", F32, I8, I16)
@case("ELU", F32, I8)
@case("SIN COS SQUARE FLOOR CEIL ROUND", F32)
@case("NEG", F32, I32, I64)
@case("SIGN", F32, I32, "float64")
@case("LOGICAL_NOT", "bool")
@case("ZEROS_LIKE", F32, I32, I64)
def unary(m, name, dtype):
    forms = {"LEAKY_RELU": [{"alpha": 0.2}, {"alpha": 1.5}], "GELU": [{"approximate": False}, {"approximate": True}]}
    for options in forms.get(name, [{}]):
        for shape in ((3, 701), ()):
            yield m.op(name, [m.x(shape, dtype)], m.y(dtype), **options)


@case("SQRT RSQRT LOG", F32, I8, I16)
def positive(m, name, dtype):
    q = {I8: (0.05, -128), I16: (0.001, 0)}.get(dtype)
    yield m.op(
        name, [m.x((2, 515), dtype, q, {F32: (0.01, 50), I8: (-127, 127), I16: (300, 32767)}[dtype])], m.y(dtype)
    )


@case("LOGISTIC TANH", F32, *QUANTIZED)
def sigmoid(m, name, dtype):
    fixed = {I8: (1 / 128, 0), U8: (1 / 128, 128)} if name == "TANH" else {I8: (1 / 256, -128), U8: (1 / 256, 0)}
    for span in (2, 8, 30):
        yield m.op(name, [m.x((2, 515), dtype, m.q(dtype, span))], m.y(dtype, {**fixed, I16: (2**-15, 0)}.get(dtype)))


@case("SOFTMAX", F32, *QUANTIZED)
@case("LOG_SOFTMAX L2_NORMALIZATION", F32, I8, U8)
def normalize(m, name, dtype):
    scale, zero = {"SOFTMAX": (1 / 256, -128), "LOG_SOFTMAX": (1 / 16, 127), "L2_NORMALIZATION": (1 / 128, 0)}[name]
    q = {I8: (scale, zero), U8: (scale, zero + 128), I16: (2**-15, 0)}.get(dtype)
    for shape, beta in (((1, 12), 1), ((3, 5, 2), 1), ((2, 3, 2, 301), 0.7)):
        yield m.op(name, [m.x(shape, dtype)], m.y(dtype, q), **({"beta": beta} if name == "SOFTMAX" else {}))


@case("LOCAL_RESPONSE_NORMALIZATION", F32)
def local_response(m, name, dtype):
    yield m.op(name, [m.x((1, 3, 4, 11))], radius=2, bias=1.5, alpha=0.3, beta=0.75)


@case("QUANTIZE", F32, *QUANTIZED)
def quantize(m, name, dtype):
    for target in {I16: (I8, I16), U8: (I8, U8)}.get(dtype, QUANTIZED):
        yield m.op(name, [m.x((3, 401), dtype)], m.y(target, span=3))


@case("DEQUANTIZE", "float16", *QUANTIZED)
def dequantize(m, name, dtype):
    yield m.op(name, [m.x((3, 41), dtype)], m.y())
    yield m.op(
        "ADD", [m.x((5,)), m.op(name, [m.c((3, 5), dtype, ([0.1, 0.2, 0.3], 0) if dtype == I8 else "auto")], m.y())]
    )


@case("FAKE_QUANT", F32)
def fake_quant(m, name, dtype):
    yield m.op(name, [m.x((77,))], min=-1.3, max=2.9, num_bits=8)


@case("CONV_2D DEPTHWISE_CONV_2D", F32, *QUANTIZED)
def convolution(m, name, dtype):
    groups = None if name == "DEPTHWISE_CONV_2D" else 1
    yield m.conv(m.x((2, 9, 8, 5), dtype), 5, 10, (3, 3), groups=groups, activation=RELU6)
    yield m.conv(m.x((1, 11, 13, 6), dtype), 6, 6, (2, 3), (2, 1), (1, 2), VALID, groups=groups, per_channel=False)
    yield m.conv(m.x((1, 7, 6, 1), dtype), 1, 9, (5, 4), (2, 2), groups=groups, activation=RELU_N1_TO_1)
    if groups:
        yield m.conv(m.x((1, 5, 6, 12), dtype), 12, 9, (3, 3), groups=3)
    if dtype == I8:
        yield m.conv(m.x((1, 5, 6, 8), dtype), 8, 8, (3, 3), groups=groups, stored="int4")
    if dtype == F32:
        yield m.conv(m.x((2, 6, 7, 8)), 8, 8, (3, 3), groups=groups, stored=I8, activation=RELU)
        yield m.conv(m.x((1, 6, 7, 8)), 8, 16, (3, 3), (2, 2), groups=groups, stored=I8, per_channel=groups is None)
        weights = m.x((1, 3, 3, 4) if groups is None else (6, 3, 3, 4))
        yield m.op(name, [m.x((1, 5, 5, 4)), weights, m.x((4 if groups is None else 6,))], stride_h=1, stride_w=1)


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
            yield m.dense(m.x((3, 40)), 40, 21, RELU, I8, per_channel, asymmetric_quantize_inputs=asymmetric)


@case("BATCH_MATMUL", F32, I8, I16)
def batch_matmul(m, name, dtype):
    for adj_x, adj_y in itertools.product((False, True), repeat=2):
        a, b = (2, 1, 13, 7) if adj_x else (2, 1, 7, 13), (3, 19, 13) if adj_y else (3, 13, 19)
        yield m.op(name, [m.x(a, dtype), m.x(b, dtype)], m.y(dtype, span=60), adj_x=adj_x, adj_y=adj_y)
    yield m.op(name, [m.x((2, 5, 16), dtype), m.c((16, 9), dtype)], m.y(dtype, span=60))
    if dtype == F32:
        for asymmetric in (False, True):
            yield m.op(
                name, [m.x((2, 5, 16)), m.c((16, 9), I8, (0.01, 0), (-127, 127))], asymmetric_quantize_inputs=asymmetric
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
                [m.constant([2, size, size, size, 5]), m.c((3, 3, 3, 5, 2)), m.x((2, 4, 4, 4, 2)), m.c((5,))],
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
            name, [m.x((2, 9, 9, 37 if stride == 2 else 3), dtype)], fused_activation_function=activation, **options
        )


@case("MEAN SUM REDUCE_MAX REDUCE_MIN", *MOVED)
@case("REDUCE_PROD", F32, I32, I8)
@case("REDUCE_ANY REDUCE_ALL", "bool")
def reduction(m, name, dtype):
    forms = [((2, 3, 2, 37), [1, 2], True), ((5, 3), [-1], False), ((2, 3, 2), [0, 2, 0], False), ((3,), [0], False)]
    for shape, axes, keep in forms + [((3, 77), [1], True), ((1, 7, 7, 40), [1, 2], False)] * (name != "REDUCE_PROD"):
        x = m.x(shape, dtype, bounds=(-3, 3) if dtype in (F32, I32) else None)
        yield m.op(name, [x, m.constant(axes)], m.like(x) if "REDUCE_M" in name else m.y(dtype), keep_dims=keep)


@case("ARG_MAX ARG_MIN", F32, I32, I8, U8, "bool")
def arg_extreme(m, name, dtype):
    for axis, result in ((-1, I32), (1, I64), (0, I32)):
        yield m.op(name, [m.x((3, 5, 43), dtype), m.constant([axis])], m.y(result), output_type=type_code(result))


@case("TOPK_V2", F32, I32, I8, U8)
def top_k(m, name, dtype):
    for shape, count in (((3, 300), 7), ((5,), 5), ((2, 2, 1), 1)):
        x = m.x(shape, dtype)
        yield m.op(name, [x, m.constant(count)], [m.like(x), m.y(I32)])


@case("CUMSUM", F32, I32, I64)
def cumsum(m, name, dtype):
    for axis, exclusive, reverse in ((1, False, False), (-1, True, False), (0, True, True)):
        yield m.op(name, [m.x((3, 7, 5), dtype), m.constant(axis)], exclusive=exclusive, reverse=reverse)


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


@case("CONCATENATION", "bool", *MOVED)
def concatenation(m, name, dtype):
    q = m.q(dtype, 4) if dtype != I16 else (0.001, 0)
    for axis, sizes in ((0, (2, 1, 3)), (-1, (3, 40)), (1, (1, 1))):
        shapes = [[size if i == axis % 3 else 4 for i in range(3)] for size in sizes]
        yield m.op(
            name, [m.x(shape, dtype, "auto" if dtype == U8 else q) for shape in shapes], m.y(dtype, q), axis=axis
        )


@case("PAD PADV2 MIRROR_PAD", *MOVED)
def padding(m, name, dtype):
    for which, widths in enumerate(([[0, 0], [1, 2], [2, 1], [0, 0]], [[1, 0], [0, 0], [0, 0], [0, 2]])):
        q = m.q(dtype)
        fill = [m.c((), dtype, q)] if name == "PADV2" else []
        yield m.op(
            name,
            [m.x((2, 4, 5, 3), dtype, q), m.constant(widths), *fill],
            **({"mode": which} if name == "MIRROR_PAD" else {}),
        )


@case("TRANSPOSE", "bool", *MOVED)
def transpose(m, name, dtype):
    for shape, axes in (
        ((19, 35), (1, 0)),
        ((1, 3, 9, 11), (0, 2, 3, 1)),
        ((2, 9, 5, 17), (0, 3, 1, 2)),
        ((2, 3, 4, 5, 6), (3, 0, 2, 1, 4)),
    ):
        yield m.op(name, [m.x(shape, dtype), m.constant(axes)])


@case("RESHAPE SQUEEZE EXPAND_DIMS BROADCAST_TO TILE REVERSE_V2 SLICE", *MOVED)
@case("MATRIX_DIAG", F32, I32, I8)
def with_arguments(m, name, dtype):
    arguments = {
        "RESHAPE": [[[-1, 4]], [[72]]], "EXPAND_DIMS": [[-1], [[2]]], "BROADCAST_TO": [[[2, 3, 5, 4, 6]]],
        "TILE": [[[2, 3, 1, 2]]], "REVERSE_V2": [[[0]], [[3]]],
        "SLICE": [[[1, 0, 1, 2], [2, -1, 2, 3]], [[1, 0, 0, 0], [1, 1, 4, 6]]],
    }  # fmt: skip
    for form in arguments.get(name, [[]]):
        yield m.op(name, [m.x((3, 1, 4, 6), dtype), *map(m.constant, form)], version=1 + (name == "BROADCAST_TO"))


@case("STRIDED_SLICE", "bool", *MOVED)
def strided_slice(m, name, dtype):
    for bounds, masks in (
        (([0, 1, -1], [3, 9, 0], [1, 2, -2]), {}),
        (([1, 0, 2], [2, 0, 5], [1, -1, 1]), {"begin_mask": 2, "end_mask": 2, "shrink_axis_mask": 1}),
        (([0, 0, 1], [0, 0, 3], [1, 1, 1]), {"ellipsis_mask": 1, "new_axis_mask": 2}),
    ):
        yield m.op(name, [m.x((3, 5, 20), dtype), *map(m.constant, bounds)], **masks)


@case("SPLIT SPLIT_V UNPACK PACK", F32, I32, *QUANTIZED)
def parts(m, name, dtype):
    for axis in (0, -1):
        q = m.q(dtype)
        x = m.x((3, 4, 3), dtype, q)
        if name == "PACK":
            yield m.op(name, [x, m.x((3, 4, 3), dtype, q)], values_count=2, axis=axis)
            continue
        operands = {
            "SPLIT": [m.constant(axis), x],
            "SPLIT_V": [x, m.constant([1, -1, 1]), m.constant(axis)],
            "UNPACK": [x],
        }
        options = {"num": 3, "axis": axis} if name == "UNPACK" else {"num_splits": 3}
        yield m.op(name, operands[name], [m.like(x) for _ in range(3)], **options)


@case("SPACE_TO_DEPTH DEPTH_TO_SPACE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", F32, I32, I8, U8)
def blocks(m, name, dtype):
    if "DEPTH" in name:
        yield m.op(name, [m.x((2, 4, 6, 12), dtype)], block_size=2)
        return
    yield m.op(name, [m.x((6, 5, 4, 3), dtype), m.constant([2, 3]), m.constant([[1, 0], [0, 2]])])
    yield m.op(name, [m.x((4, 5, 3), dtype), m.constant([2]), m.constant([[0, 1]])])


@case("GATHER", "bool", *MOVED)
def gather(m, name, dtype):
    for axis, batch, indices, kind in ((0, 0, (2, 3), I32), (2, 0, (5,), I64), (1, 1, (4, 2), I32), (-1, 0, (), I32)):
        yield m.op(name, [m.x((4, 5, 6), dtype), m.x(indices, kind, bounds=(0, 3))], axis=axis, batch_dims=batch)
    yield m.op(name, [m.x((4, 5, 6), dtype), m.constant([3, 0, 0])], axis=1)


@case("GATHER_ND", *MOVED)
def gather_nd(m, name, dtype):
    for shape in ((7, 1), (2, 3, 2), (3,)):
        yield m.op(name, [m.x((4, 5, 6), dtype), m.x(shape, I32, bounds=(0, 3))])


@case("EMBEDDING_LOOKUP", F32, I8)
def embedding(m, name, dtype):
    yield m.op(name, [m.x((7,), I32, bounds=(0, 9)), m.c((10, 12), dtype, (0.1, 0) if dtype == I8 else None)], m.y())


@case("ONE_HOT", F32, I32, I8)
def one_hot(m, name, dtype):
    for axis in (-1, 0):
        operands = [m.x((2, 5), I32, bounds=(-1, 6)), m.constant(6), m.constant(3, dtype), m.constant(1, dtype)]
        yield m.op(name, operands, m.y(dtype, None), axis=axis)


@case("SCATTER_ND", F32, I32, I8)
def scatter_nd(m, name, dtype):
    yield m.op(
        name,
        [m.x((6, 2), I32, bounds=(0, 2)), m.x((6, 5), dtype, None, (-9, 9)), m.constant([3, 4, 5])],
        m.y(dtype, None),
    )


@case("SPARSE_TO_DENSE", F32, I32)
def sparse_to_dense(m, name, dtype):
    yield m.op(name, [m.x((3, 2), I32, bounds=(0, 3)), m.constant([4, 5]), m.x((), dtype), m.x((), dtype)], m.y(dtype))


@case("DYNAMIC_UPDATE_SLICE", F32, I8, I32)
def update_slice(m, name, dtype):
    yield m.op(name, [m.x((4, 6, 5), dtype, None), m.x((2, 3, 5), dtype, None), m.x((3,), I32, bounds=(-1, 5))])


@case("SEGMENT_SUM UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN", F32, I32)
def segments(m, name, dtype):
    ids = [m.constant([0, 0, 1, 1, 1, 2])] if name == "SEGMENT_SUM" else [m.x((6,), I32, bounds=(-1, 3)), m.constant(4)]
    yield m.op(name, [m.x((6, 5), dtype, bounds=(-4, 4)), *ids])


@case("REVERSE_SEQUENCE", F32, I32, U8)
def reverse_sequence(m, name, dtype):
    yield m.op(name, [m.x((3, 5, 2), dtype), m.x((3,), I32, bounds=(0, 5))], seq_dim=1, batch_dim=0)


@case("MATRIX_SET_DIAG", F32, I32)
def set_diagonal(m, name, dtype):
    yield m.op(name, [m.x((2, 4, 4), dtype), m.x((2, 4), dtype)])


@case("SHAPE RANK", F32, I8)
def shape(m, name, dtype):
    yield m.op(name, [m.x((2, 3, 5), dtype)], m.y(I32), **({"out_type": type_code(I32)} if name == "SHAPE" else {}))


@case("FILL", F32, I32, I64, "bool")
def fill(m, name, dtype):
    yield m.op(name, [m.constant([3, 11]), m.x((), dtype)], m.y(dtype))


@case("RANGE", F32, I32)
def range_(m, name, dtype):
    yield m.op("ADD", [m.x((), dtype), m.op(name, [m.constant(n, dtype) for n in (9, -4, -3)])])


@case("BROADCAST_ARGS", I32)
def broadcast_args(m, name, dtype):
    yield m.op("ADD", [m.x((), dtype), m.op(name, [m.constant([3, 1]), m.constant([2, 1, 5])])])


@case("CAST", F32, I32, I64, U8, "bool", "float16", "complex64")
def cast(m, name, dtype):
    for target in (F32, I16, "bool", "complex64"):
        yield m.op(name, [m.x((3, 11), dtype, None)], m.y(target, None), table=False)


@case("BITCAST", I32, U8)
def bitcast(m, name, dtype):
    for target in ("uint32", I16):
        yield m.op(name, [m.x((3, 4 if target == "uint32" else 2), dtype, None)], m.y(target, None))


@case("REAL IMAG COMPLEX_ABS", "complex64")
def complex_parts(m, name, dtype):
    yield m.op(name, [m.x((3, 11), dtype)], m.y())


@case("RFFT2D", F32)
def fourier(m, name, dtype):
    for shape, lengths in (((3, 1, 64), (1, 64)), ((2, 5, 20), (4, 32)), ((1, 400), (1, 512))):
        yield m.op(name, [m.x(shape), m.constant(lengths)], m.y("complex64"))


@case("DILATE", F32, I32)
def dilate(m, name, dtype):
    yield m.op(name, [m.x((3, 4), dtype), m.constant([2, 3]), m.constant(7, dtype)])


@case("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", F32)
def suppression(m, name, dtype):
    operands = [
        m.x((60, 4), bounds=(0, 1)),
        m.x((60,), bounds=(0, 1)),
        m.constant(9),
        m.constant(0.3, F32),
        m.constant(0.2, F32),
    ]
    softness = [m.constant(0, F32)] * name.endswith("V5")
    yield m.op(name, operands + softness, [m.y(I32), *(m.y() for _ in softness), m.y(I32)])


@case("RNN UNIDIRECTIONAL_SEQUENCE_RNN", F32)
def recurrent(m, name, dtype):
    for stored in (F32, I8):
        x = m.x((2, 6) if name == "RNN" else (2, 5, 6))
        (weights, bias), (recurrent, _) = (m.weights(x, (7, n), stored=stored, per_channel=False) for n in (6, 7))
        yield m.op(
            name, [x, weights, recurrent, bias, m.tensor(F32, (2, 7), variable=True)], fused_activation_function=TANH
        )


@case("SVDF", F32)
def svdf(m, name, dtype):
    operands = [m.x((2, 6)), m.c((8, 6)), m.c((8, 5)), m.c((4,)), m.tensor(F32, (2, 40), variable=True)]
    yield m.op(name, operands, rank=2, fused_activation_function=RELU)


def lstm_operands(m, x, stored, coupled=False, peephole=False, projection=False, norm=False):
    cells, size, is_integer = 8, 5 if projection else 8, m.dtype_of(x) == I8

    def per_gate(make, gates=range(4)):
        return [-1 if coupled and gate == 0 else make() for gate in gates]

    def matrix(*shape):
        return m.c(shape, stored, (0.004, 0) if stored == I8 else None, (-127, 127) if stored == I8 else (-0.5, 0.5))

    def vector(dtype=F32, length=cells):
        return m.c((length,), dtype, (1e-4, 0), (-3000, 3000)) if is_integer else m.c((length,), bounds=(-1, 1))

    state = (
        ((I8, (2, size), (1 / 128, 3)), (I16, (2, cells), (2**-11, 0)))
        if is_integer
        else ((F32, (2, size)), (F32, (2, cells)))
    )
    return [
        x,
        *per_gate(lambda: matrix(cells, 16)),
        *per_gate(lambda: matrix(cells, size)),
        *(per_gate(lambda: vector(I16) if is_integer else matrix(cells), (0, 1, 3)) if peephole else [-1] * 3),
        *per_gate(lambda: vector(I32)),
        *([matrix(size, cells), vector(I32, size)] if projection else [-1] * 2),
        *(m.tensor(*spec, variable=True) for spec in state),
        *(per_gate(lambda: vector(I16)) if norm else [-1] * 4),
    ]


@case("UNIDIRECTIONAL_SEQUENCE_LSTM", F32, I8)
@case("LSTM", F32)
def lstm(m, name, dtype):
    forms = [{}, {"coupled": True, "peephole": True}, {"projection": True, "norm": True}]
    for stored, (which, form) in itertools.product((F32, I8) if dtype == F32 else (I8,), enumerate(forms)):
        options = {"fused_activation_function": TANH, "cell_clip": 10.0 * which, "proj_clip": 0.4 * which}
        options.update({} if name == "LSTM" else {"time_major": which == 1})
        x = m.x((2, 16) if name == "LSTM" else (5, 2, 16) if which == 1 else (2, 5, 16), dtype)
        if dtype == I8:
            options["intermediates"] = [*(m.tensor(I16, q=(2**-10, 0)) for _ in range(4)), m.tensor(I8, q=(1 / 128, 3))]
        result = m.y(dtype, (1 / 128, 3) if dtype == I8 else None)
        yield m.op(name, lstm_operands(m, x, stored, **form), result, asymmetric_quantize_inputs=which > 0, **options)


@case("STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM", F32, I32)
@case("STABLEHLO_AND", I32, "bool")
def stablehlo_binary(m, name, dtype):
    yield m.op(name, [m.x((3, 37), dtype), m.x((3, 37), dtype)])


@case("STABLEHLO_PAD", F32)
def stablehlo_pad(m, name, dtype):
    yield m.op(
        name,
        [m.x((3, 5)), m.constant(2, F32)],
        edge_padding_low=[1, 0],
        edge_padding_high=[2, 1],
        interior_padding=[0, 0],
    )


def region(m, name, dtype):
    body = m.subgraph()
    operands = [body.input((), dtype) for _ in range(2)]
    return body.output(body.op(name, operands) if name else operands[1]).index


@case("STABLEHLO_GATHER", F32, I8)
def stablehlo_gather(m, name, dtype):
    for indices, axis, starts, sizes, collapsed, offsets, shape in (
        ((7, 1), 1, [0], [1, 5, 6], [0], [1, 2], (7, 5, 6)),
        ((2, 3, 2), 0, [2, 0], [2, 5, 1], [2], [0, 2], (2, 3, 5, 2)),
        ((3,), 1, [1], [3, 2, 4], [], [1, 2, 3], (3, 3, 2, 4)),
    ):
        operands = [m.x((4, 5, 6), dtype, None), m.x(indices, I32, bounds=(-2, 8))]
        options = {"start_index_map": starts, "collapsed_slice_dims": collapsed, "offset_dims": offsets}
        yield m.op(name, operands, m.tensor(dtype, shape), index_vector_dim=axis, slice_sizes=sizes, **options)


@case("STABLEHLO_SCATTER", F32, I32)
def stablehlo_scatter(m, name, dtype):
    for body, indices, starts, updates, window, inserted in (
        (None, (3, 1), [0], (3, 5, 6), [1, 2], [0]),
        ("STABLEHLO_ADD", (2, 3, 2), [2, 0], (2, 2, 3, 4), [1, 3], [0]),
        ("STABLEHLO_MAXIMUM", (4, 2), [0, 1], (4, 2, 3), [1, 2], [1]),
    ):
        operands = [m.x((4, 5, 6), dtype), m.x(indices, I32, bounds=(-1, 5)), m.x(updates, dtype)]
        options = {"update_window_dims": window, "inserted_window_dims": inserted, "index_vector_dim": len(indices) - 1}
        options["update_computation_subgraph_index"] = region(m, body, dtype)
        yield m.op(name, operands, m.tensor(dtype, (4, 5, 6)), scatter_dims_to_operand_dims=starts, **options)


@case("STABLEHLO_REDUCE_WINDOW REDUCE_WINDOW", F32, I32)
def reduce_window(m, name, dtype):
    for body, code, padding in (("ADD", 1, [0, 0, 1, 2, 2, 0]), ("MAXIMUM", 4, [0, 0, -1, 1, 0, -2])):
        operands, window = [m.x((2, 7, 9), dtype), m.constant([1], dtype)], ([1, 2, 3], [1, 2, 1], [1, 1, 2])
        if name == "REDUCE_WINDOW":
            yield m.op(name, [*operands, *(m.constant(sizes, I64) for sizes in window)], reduce_function=code)
            continue
        options = dict(zip(("window_dimensions", "window_strides", "window_dilations"), window, strict=True))
        options["body_subgraph_index"] = region(m, f"STABLEHLO_{body}", dtype)
        yield m.op(name, operands, base_dilations=[1, 2, 1], padding=padding, **options)


@case("STABLEHLO_SHIFT_LEFT", I8, I32)
def shift_left(m, name, dtype):
    yield m.op(name, [m.x((3, 7), dtype, None), m.x((3, 7), dtype, None, (0, 7))])


@case("STABLEHLO_RNG_BIT_GENERATOR", "uint64")
def random_bits(m, name, dtype):
    for algorithm, result in ((1, "uint32"), (2, "uint64")):
        outputs = [m.tensor(dtype, (2,)), m.tensor(result, (3, 5))]
        yield m.op(name, [m.x((2,), dtype)], outputs, algorithm=algorithm)


@case("STABLEHLO_CASE", F32)
def stablehlo_case(m, name, dtype):
    branches = [m.subgraph() for _ in range(3)]
    for graph, operator in zip(branches, ("ADD", "MUL", "SUB"), strict=True):
        graph.output(graph.op(operator, [graph.input((5,)), graph.input((5,))]))
    options = {"table": "StablehloCaseOptions", "branch_subgraph_indices": [graph.index for graph in branches]}
    for index in (*(m.x((), I32, bounds=(n, n)) for n in range(-1, 4)), m.constant(1)):
        yield m.op(name, [index, m.x((5,)), m.c((5,))], m.tensor(F32, (5,)), **options)


@case("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL", F32)
def random(m, name, dtype):
    for shape, seeds in (([3, 6], (5, 0)), ([2, 40], (-(2**40) - 7, 2**35 + 1))):
        yield m.op("ADD", [m.x(()), m.op(name, [m.constant(shape)], m.y(), seed=seeds[0], seed2=seeds[1])])


@case("MULTINOMIAL", F32)
def multinomial(m, name, dtype):
    for result in (I32, I64):
        yield m.op(name, [m.x((3, 7)), m.constant(5)], m.y(result), seed=3, seed2=4)


@case("EMBEDDING_LOOKUP_SPARSE", F32)
def embedding_sparse(m, name, dtype):
    for combiner in range(3):
        indices = m.constant([[0, 0], [0, 1], [2, 0], [3, 0], [3, 1]])
        operands = [m.x((5,), I32, bounds=(0, 9)), indices, m.constant([4, 2]), m.x((5,), bounds=(1, 2))]
        yield m.op(name, [*operands, m.c((10, 3, 2))], m.y(), combiner=combiner)


@case("HASHTABLE_LOOKUP", F32, I32)
def hashtable_lookup(m, name, dtype):
    operands = [m.x((9,), I32, bounds=(-2, 6)), m.constant([-1, 2, 3, 5]), m.c((4, 3), dtype)]
    yield m.op(name, operands, [m.y(dtype), m.y(U8, None)])


@case("BUCKETIZE", F32, I32, I64, "float64")
def bucketize(m, name, dtype):
    yield m.op(name, [m.x((3, 11), dtype, bounds=(-5, 5))], m.y(I32), boundaries=[-3.0, 0.0, 0.5, 2.0])


@case("BIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_LSTM", F32)
def bidirectional(m, name, dtype):
    for merged in (False, True):
        x = m.x((5, 2, 16) if merged else (2, 5, 16))
        if "LSTM" in name:
            ahead, back = (lstm_operands(m, x, F32) for _ in range(2))
            operands = [x, *ahead[1:18], *back[1:18], *ahead[18:20], *back[18:20], *[-1] * 9]
        else:
            sides = [[m.c((7, 16)), m.c((7, 7)), m.c((7,)), m.tensor(F32, (2, 7), variable=True)] for _ in range(2)]
            operands = [x, *sides[0], *sides[1], -1, -1, -1]
        options = {"merge_outputs": merged, "time_major": merged, "fused_activation_function": TANH}
        yield m.op(name, operands, [m.y() for _ in range(2 - merged)], **options)


@case("WHERE", "bool")
def where(m, name, dtype):
    yield m.op(name, [m.x((4, 5), dtype)], m.y(I64))
    yield m.op(name, [m.x((9,), dtype)], m.y(I64))


@case("UNIQUE", I32)
def unique(m, name, dtype):
    yield m.op(name, [m.x((12,), dtype, bounds=(0, 4))], [m.y(dtype), m.y(I32)], idx_out_type=type_code(I32))


DYNAMIC = ("WHERE", "UNIQUE")
