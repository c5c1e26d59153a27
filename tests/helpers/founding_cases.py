"""Models of CAST, SHAPE and DIV that both generations of TVM must get right."""

import functools

import numpy as np
from model_writer import NONE, RELU, RELU6, RELU_N1_TO_1, SIGN_BIT, TANH, type_code
from support import F32, I8, I16, I32, I64, U8, RandomModel

PLAIN_TYPES = ("bool", I8, U8, I16, "uint16", I32, "uint32", I64, "float16", F32, "float64")
EDGES = [
    0, -0.0, 0.5, -0.9, 1.5, -1, 127.9, 128, 255.5, 256, -129, 32768, 65519, 65520,
    2**24 + 1, 2**31, -(2**31), 2**32, 1e19, -1e19, 1e300, np.inf, -np.inf, np.nan,
]  # fmt: skip


class WithEdges(RandomModel):
    """Its inputs hold the values at which conversions go wrong."""

    def values(self, shape, dtype, bounds=None):
        with np.errstate(all="ignore"):
            array = super().values(shape, dtype, bounds)
            edges = (
                np.array(EDGES)
                if array.dtype.kind not in "iu"
                else np.int64([x for x in EDGES if abs(x) < 2**63])
            )
            array[: len(edges)] = edges.astype(array.dtype)
        return array


def casts(source, targets=PLAIN_TYPES):
    model = WithEdges(source)
    x = model.x((43,), source, None)
    return model.output(
        *(model.op("CAST", [x], model.y(target, None), table=False) for target in targets)
    )


def divisions(dtype):
    model = RandomModel(dtype)
    shapes = [
        ((3, 17), (3, 17)),
        ((2, 1, 5), (4, 1)),
        ((), (7,)),
        ((2, 1, 2, 1, 3, 2), (2, 3, 1, 1)),
        ((9,), ()),
        ((4,), (4,)),
    ]
    forms = list(zip(shapes, (NONE, RELU, RELU6, RELU_N1_TO_1, TANH, SIGN_BIT), strict=True))
    # Relay is slow to build the quantized types, which share their code, so they share out the forms.
    for (a, b), activation in (
        forms[(I8, U8, I16).index(dtype) :: 3] if dtype in (I8, U8, I16) else forms
    ):
        # Quotients below half a step are undefined in LiteRT, so these stay above.
        zero, top = (128, 127) if dtype == U8 else (0, 127)
        q, sign = (0.05, zero) if dtype not in (F32, I32) else None, 1 - 2 * (activation % 2)
        operands = [
            model.x(a, dtype, q, (zero + 20, zero + top)),
            model.x(b, dtype, q, sorted((zero + sign, zero + sign * 40))),
        ]
        model.output(
            model.op("DIV", operands, model.y(dtype, q), fused_activation_function=activation)
        )
    return model


def shape_chain():
    """[batch, h, w] to [batch, h * w / 2, 2], by way of SHAPE, STRIDED_SLICE, CAST, DIV and PACK; and a FILL."""
    model = RandomModel()
    x = model.x((1, 4, 6))
    shape = model.op("SHAPE", [x], model.y(I64), out_type=type_code(I64))
    sizes = model.op("CAST", [shape], model.y(I32), table=False)
    batch, height, width = (
        model.op(
            "STRIDED_SLICE",
            [sizes, *(model.constant([n]) for n in (i, i + 1, 1))],
            shrink_axis_mask=1,
        )
        for i in range(3)
    )
    half = model.op("DIV", [model.op("MUL", [height, width]), model.constant(2)])
    wanted = model.op("PACK", [batch, half, model.constant(2)], values_count=3)
    filled = model.op("FILL", [wanted, model.constant(4, F32)], model.y())
    return model.output(
        model.op(
            "TANH", [model.op("DIV", [model.op("RESHAPE", [x, wanted], table=False), filled])]
        ),
        shape,
    )


def repeated_names():
    model = RandomModel()
    a, b = model.x((5,)), model.x((5,), bounds=(1, 2))
    model.output(
        model.op(
            "SELECT_V2",
            [model.x((2, 1), "bool"), model.op("DIV", [model.op("NEG", [a]), b]), a],
            model.y(),
        )
    )
    for index, tensor in enumerate(model.graph.tensors):
        tensor.name = ("same", "same", "", None)[index % 4]
    return model


FOUNDING = {
    **{f"cast_{dtype}": functools.partial(casts, dtype) for dtype in PLAIN_TYPES},
    **{f"div_{dtype}": functools.partial(divisions, dtype) for dtype in (F32, I32, I8, U8, I16)},
    "shape_chain": shape_chain,
    "repeated_names": repeated_names,
}
