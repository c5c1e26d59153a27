"""Models of CAST, SHAPE and DIV that both generations of TVM must get right."""

import functools

import numpy as np
from model_writer import NONE, RELU, RELU6, RELU_N1_TO_1, SIGN_BIT, TANH, type_code
from support import F32, I8, I16, I32, I64, U8, RandomModel

PLAIN_TYPES = ("bool", I8, U8, I16, "uint16", I32, "uint32", I64, "float16", F32, "float64")
DIVIDED_TYPES = (F32, I32, I8, U8, I16)
EDGES = [
    0, -0.0, 0.5, -0.9, 1.5, -1, 127.9, 128, 255.5, 256, -129, 32768, 65519, 65520,
    2**24 + 1, 2**31, -(2**31), 2**32, 1e19, -1e19, 1e300, np.inf, -np.inf, np.nan,
]  # fmt: skip


class WithEdges(RandomModel):
    """Its inputs hold the values at which conversions go wrong."""

    def values(self, shape, dtype, bounds=None):
        with np.errstate(all="ignore"):
            array = super().values(shape, dtype, bounds)
            if array.dtype.kind in "iu":
                edges = np.int64([x for x in EDGES if abs(x) < 2**63])
            else:
                edges = np.array(EDGES)
            array[: len(edges)] = edges.astype(array.dtype)
        return array


def casts(source, targets=PLAIN_TYPES, model=None):
    model = model or WithEdges(source)
    x = model.x((43,), source, None)
    for target in targets:
        model.output(model.op("CAST", [x], model.y(target, None), table=False))
    return model


def divisions(dtype, model=None):
    model = model or RandomModel(dtype)
    shapes = [
        ((3, 17), (3, 17)),
        ((2, 1, 5), (4, 1)),
        ((), (7,)),
        ((2, 1, 2, 1, 3, 2), (2, 3, 1, 1)),
        ((9,), ()),
        ((4,), (4,)),
    ]
    forms = list(zip(shapes, (NONE, RELU, RELU6, RELU_N1_TO_1, TANH, SIGN_BIT), strict=True))
    q = None
    if dtype in (I8, U8, I16):
        # Relay is slow to build these types, which share their code, so they share out the forms.
        forms = forms[(I8, U8, I16).index(dtype) :: 3]
        q = (0.05, 128 if dtype == U8 else 0)
    zero = q[1] if q else 0
    for (dividend_shape, divisor_shape), activation in forms:
        sign = -1 if activation % 2 else 1
        # Quotients below half a step are undefined in LiteRT, so these stay above.
        dividend = model.x(dividend_shape, dtype, q, (zero + 20, zero + 127))
        divisor = model.x(divisor_shape, dtype, q, sorted((zero + sign, zero + sign * 40)))
        result = model.y(dtype, q)
        model.op("DIV", [dividend, divisor], result, fused_activation_function=activation)
        model.output(result)
    return model


def shape_chain():
    """[batch, h, w] to [batch, h * w / 2, 2], by a shape that operators compute; and a FILL."""
    model = RandomModel()
    x = model.x((1, 4, 6))
    shape = model.op("SHAPE", [x], model.y(I64), out_type=type_code(I64))
    sizes = model.op("CAST", [shape], model.y(I32), table=False)

    def size_of(axis):
        bounds = [model.constant([n]) for n in (axis, axis + 1, 1)]
        return model.op("STRIDED_SLICE", [sizes, *bounds], shrink_axis_mask=1)

    batch, height, width = map(size_of, range(3))
    half = model.op("DIV", [model.op("MUL", [height, width]), model.constant(2)])
    wanted = model.op("PACK", [batch, half, model.constant(2)], values_count=3)
    filled = model.op("FILL", [wanted, model.constant(4, F32)], model.y())
    reshaped = model.op("RESHAPE", [x, wanted], table=False)
    quotient = model.op("DIV", [reshaped, filled])
    return model.output(model.op("TANH", [quotient]), shape)


def repeated_names():
    model = RandomModel()
    a, b = model.x((5,)), model.x((5,), bounds=(1, 2))
    condition = model.x((2, 1), "bool")
    quotient = model.op("DIV", [model.op("NEG", [a]), b])
    model.output(model.op("SELECT_V2", [condition, quotient, a], model.y()))
    for index, tensor in enumerate(model.graph.tensors):
        tensor.name = ("same", "same", "", None)[index % 4]
    return model


FOUNDING = {
    **{f"cast_{dtype}": functools.partial(casts, dtype) for dtype in PLAIN_TYPES},
    **{f"div_{dtype}": functools.partial(divisions, dtype) for dtype in DIVIDED_TYPES},
    "shape_chain": shape_chain,
    "repeated_names": repeated_names,
}
