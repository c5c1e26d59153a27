"""Arithmetic, comparisons, activations and changes of type."""

import itertools

from model_writer import RELU, RELU6, RELU_N1_TO_1
from support import F32, I8, I16, I32, I64, U8

from audit.table import MOVED, QUANTIZED, case, prescribed_quantization

BROADCASTS = [
    ((2, 3, 5, 19), (2, 3, 5, 19)),
    ((2, 7, 3), (3,)),
    ((4, 1, 9), (5, 1)),
    ((), (33,)),
    ((2, 1, 2, 3, 2), (3, 1, 1, 2)),
]


@case("ADD SUB MUL", F32, I32, I64, *QUANTIZED)
def arithmetic(m, name, dtype):
    options = {} if name == "MUL" else {"pot_scale_int16": False}
    for (a, b), activation in zip(BROADCASTS, (0, RELU, RELU6, RELU_N1_TO_1, 0), strict=True):
        operands, result = [m.x(a, dtype), m.x(b, dtype)], m.y(dtype, span=8)
        yield m.op(name, operands, result, fused_activation_function=activation, **options)
    yield m.op(name, [m.c((5,), dtype), m.x((3, 5), dtype)], m.y(dtype), **options)


@case("MAXIMUM MINIMUM", *MOVED)
@case("SQUARED_DIFFERENCE", F32, I32, I8)
@case("BITWISE_XOR", I8, U8, I16, I32)
def binary(m, name, dtype):
    q = m.q(dtype) if name in ("MAXIMUM", "MINIMUM") else "auto"
    for a, b in BROADCASTS[:4]:
        yield m.op(name, [m.x(a, dtype, q), m.x(b, dtype, q)], m.y(dtype, q, span=20))


@case("PRELU", F32, *QUANTIZED)
def prelu(m, name, dtype):
    slope_type = I8 if dtype == I16 else dtype
    for shape, slopes in BROADCASTS[:2]:
        yield m.op(name, [m.x(shape, dtype), m.x(slopes, slope_type)], m.y(dtype, span=20))


@case("FLOOR_DIV FLOOR_MOD", F32, I32, I8, I16)
@case("DIV", F32, I32)
def division(m, name, dtype):
    for (a, b), bounds in zip(BROADCASTS[:4], itertools.cycle([(1, 9), (-9, -2)])):
        yield m.op(name, [m.x(a, dtype, None), m.x(b, dtype, None, bounds)])


@case("RIGHT_SHIFT", I8, U8, I16, I32)
@case("ATAN2", F32, "float64")
def same_shapes(m, name, dtype):
    yield m.op(name, [m.x((3, 7), dtype, None), m.x((3, 7), dtype, None, (0, 6))])
    yield m.op(name, [m.x((9,), dtype, None), m.constant([2] * 9, dtype)])


@case("POW", F32, I32)
def power(m, name, dtype):
    yield m.op(name, [m.x((3, 7), dtype, bounds=(1, 5)), m.x((3, 7), dtype, bounds=(0, 6))])
    for exponent in (2, 7):
        yield m.op(name, [m.x((9,), dtype, bounds=(-4, 4)), m.constant([exponent], dtype)])


@case("ADD_N", F32, I32)
def add_n(m, name, dtype):
    yield m.op(name, [m.x((3, 11), dtype) for _ in range(4)])


@case("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", *MOVED)
@case("LOGICAL_AND LOGICAL_OR", "bool")
def comparison(m, name, dtype):
    # Neighbouring int16 values are much closer than the 1 / 256 that a rescaled comparison sees.
    bounds = {I16: (-40, 40), I32: (-2, 2), I64: (-2, 2)}.get(dtype)
    for a, b in BROADCASTS[:4]:
        yield m.op(name, [m.x(a, dtype, bounds=bounds), m.x(b, dtype, bounds=bounds)], m.y("bool"))


@case("SELECT SELECT_V2", "bool", *MOVED)
def select(m, name, dtype):
    q = m.q(dtype)
    broadcast = ((4,), (4, 9)) if name == "SELECT" else ((4, 1), (9,))
    for condition, other in (((4, 9), (4, 9)), broadcast):
        operands = [m.x(condition, "bool"), m.x((4, 9), dtype, q), m.x(other, dtype, q)]
        yield m.op(name, operands, m.y(dtype, q))


@case("RELU RELU6 LEAKY_RELU GELU", F32, *QUANTIZED)
@case("RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH", F32, I8, U8)
@case("ABS EXP", F32, I8, I16)
@case("ELU", F32, I8)
@case("SIN COS SQUARE FLOOR CEIL ROUND", F32)
@case("NEG", F32, I32, I64, I8, I16)
@case("GELU LOGISTIC TANH", "float16")
@case("SIGN", F32, I32, "float64")
@case("LOGICAL_NOT", "bool")
@case("ZEROS_LIKE", F32, I32, I64)
def unary(m, name, dtype):
    forms = {
        "LEAKY_RELU": [{"alpha": 0.2}, {"alpha": 1.5}],
        "GELU": [{"approximate": False}, {"approximate": True}],
    }
    for options in forms.get(name, [{}]):
        for shape in ((3, 701), ()):
            yield m.op(name, [m.x(shape, dtype)], m.y(dtype), **options)


@case("SQRT RSQRT LOG", F32, I8, I16)
def positive(m, name, dtype):
    q = {I8: (0.05, -128), I16: (0.001, 0)}.get(dtype)
    bounds = {F32: (0.01, 50), I8: (-127, 127), I16: (300, 32767)}[dtype]
    yield m.op(name, [m.x((2, 515), dtype, q, bounds)], m.y(dtype))


@case("LOGISTIC TANH", F32, *QUANTIZED)
def sigmoid(m, name, dtype):
    for span in (2, 8, 30):
        x = m.x((2, 515), dtype, m.q(dtype, span))
        yield m.op(name, [x], m.y(dtype, prescribed_quantization(name, dtype)))


@case("QUANTIZE", F32, "float16", *QUANTIZED)
def quantize(m, name, dtype):
    for target in {I16: (I8, I16), U8: (I8, U8)}.get(dtype, QUANTIZED):
        yield m.op(name, [m.x((3, 401), dtype)], m.y(target, span=3))


@case("DEQUANTIZE", "float16", *QUANTIZED)
def dequantize(m, name, dtype):
    yield m.op(name, [m.x((3, 41), dtype)], m.y())
    q = ([0.1, 0.2, 0.3], 0) if dtype == I8 else "auto"
    folded = m.op(name, [m.c((3, 5), dtype, q)], m.y())
    yield m.op("ADD", [m.x((5,)), folded])


@case("FAKE_QUANT", F32)
def fake_quant(m, name, dtype):
    yield m.op(name, [m.x((77,))], min=-1.3, max=2.9, num_bits=8)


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


@case("BUCKETIZE", F32, I32, I64, "float64")
def bucketize(m, name, dtype):
    x = m.x((3, 11), dtype, bounds=(-5, 5))
    yield m.op(name, [x], m.y(I32), boundaries=[-3.0, 0.0, 0.5, 2.0])
