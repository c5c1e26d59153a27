"""Operators that combine or rank along an axis."""

from model_writer import type_code
from support import F32, I8, I32, I64, U8

from audit.table import MOVED, QUANTIZED, case, prescribed_quantization


@case("SOFTMAX", F32, "float16", *QUANTIZED)
@case("LOG_SOFTMAX L2_NORMALIZATION", F32, I8, U8)
def normalize(m, name, dtype):
    q = prescribed_quantization(name, dtype)
    for shape, beta in (((1, 12), 1), ((3, 5, 2), 1), ((2, 3, 2, 301), 0.7)):
        options = {"beta": beta} if name == "SOFTMAX" else {}
        yield m.op(name, [m.x(shape, dtype)], m.y(dtype, q), **options)


@case("LOCAL_RESPONSE_NORMALIZATION", F32)
def local_response(m, name, dtype):
    yield m.op(name, [m.x((1, 3, 4, 11))], radius=2, bias=1.5, alpha=0.3, beta=0.75)


@case("MEAN SUM REDUCE_MAX REDUCE_MIN", *MOVED)
@case("REDUCE_PROD", F32, I32, I8)
@case("REDUCE_ANY REDUCE_ALL REDUCE_MAX REDUCE_MIN", "bool")
def reduction(m, name, dtype):
    forms = [
        ((2, 3, 2, 37), [1, 2], True),
        ((5, 3), [-1], False),
        ((2, 3, 2), [0, 2, 0], False),
        ((3,), [0], False),
    ]
    if name != "REDUCE_PROD":
        forms += [((3, 77), [1], True), ((1, 7, 7, 40), [1, 2], False)]
    for shape, axes, keep in forms:
        x = m.x(shape, dtype, bounds=(-3, 3) if dtype in (F32, I32) else None)
        result = m.like(x) if name in ("REDUCE_MAX", "REDUCE_MIN") else m.y(dtype)
        yield m.op(name, [x, m.constant(axes)], result, keep_dims=keep)


@case("ARG_MAX ARG_MIN", F32, I32, I8, U8, "bool")
def arg_extreme(m, name, dtype):
    for axis, result in ((-1, I32), (1, I64), (0, I32)):
        operands = [m.x((3, 5, 43), dtype), m.constant([axis])]
        yield m.op(name, operands, m.y(result), output_type=type_code(result))


@case("TOPK_V2", F32, I32, I8, U8)
def top_k(m, name, dtype):
    for shape, count in (((3, 300), 7), ((5,), 5), ((2, 2, 1), 1)):
        x = m.x(shape, dtype)
        yield m.op(name, [x, m.constant(count)], [m.like(x), m.y(I32)])


@case("CUMSUM", F32, I32, I64)
def cumsum(m, name, dtype):
    for axis, exclusive, reverse in ((1, False, False), (-1, True, False), (0, True, True)):
        operands = [m.x((3, 7, 5), dtype), m.constant(axis)]
        yield m.op(name, operands, exclusive=exclusive, reverse=reverse)


@case("SEGMENT_SUM", F32, I32)
def sorted_segments(m, name, dtype):
    yield m.op(name, [m.x((6, 5), dtype, bounds=(-4, 4)), m.constant([0, 0, 1, 1, 1, 2])])


@case("UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD", F32, I32)
@case("UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN", F32, I32)
def unsorted_segments(m, name, dtype):
    ids = m.x((6,), I32, bounds=(-1, 3))
    yield m.op(name, [m.x((6, 5), dtype, bounds=(-4, 4)), ids, m.constant(4)])


@case("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", F32)
def suppression(m, name, dtype):
    boxes, scores = m.x((60, 4), bounds=(0, 1)), m.x((60,), bounds=(0, 1))
    operands = [boxes, scores, m.constant(9), m.constant(0.3, F32), m.constant(0.2, F32)]
    if name.endswith("V4"):
        yield m.op(name, operands, [m.y(I32), m.y(I32)])
    else:
        yield m.op(name, [*operands, m.constant(0, F32)], [m.y(I32), m.y(), m.y(I32)])
