"""Operators with state."""

import itertools

from model_writer import RELU, TANH
from support import F32, I8, I16, I32, I64

from audit.table import case


@case("RNN UNIDIRECTIONAL_SEQUENCE_RNN", F32)
def recurrent(m, name, dtype):
    for stored in (F32, I8):
        x = m.x((2, 6) if name == "RNN" else (2, 5, 6))
        (weights, bias), (recurrent, _) = (
            m.weights(x, (7, n), stored=stored, per_channel=False) for n in (6, 7)
        )
        yield m.op(
            name,
            [x, weights, recurrent, bias, m.tensor(F32, (2, 7), variable=True)],
            fused_activation_function=TANH,
        )


@case("SVDF", F32)
def svdf(m, name, dtype):
    operands = [
        m.x((2, 6)),
        m.c((8, 6)),
        m.c((8, 5)),
        m.c((4,)),
        m.tensor(F32, (2, 40), variable=True),
    ]
    yield m.op(name, operands, rank=2, fused_activation_function=RELU)


def lstm_operands(m, x, stored, coupled=False, peephole=False, projection=False, norm=False):
    cells, size, is_integer = 8, 5 if projection else 8, m.dtype_of(x) == I8

    def per_gate(make, gates=range(4)):
        return [-1 if coupled and gate == 0 else make() for gate in gates]

    def matrix(*shape):
        return m.c(
            shape,
            stored,
            (0.004, 0) if stored == I8 else None,
            (-127, 127) if stored == I8 else (-0.5, 0.5),
        )

    def vector(dtype=F32, length=cells):
        return (
            m.c((length,), dtype, (1e-4, 0), (-3000, 3000))
            if is_integer
            else m.c((length,), bounds=(-1, 1))
        )

    state = (
        ((I8, (2, size), (1 / 128, 3)), (I16, (2, cells), (2**-11, 0)))
        if is_integer
        else ((F32, (2, size)), (F32, (2, cells)))
    )
    return [
        x,
        *per_gate(lambda: matrix(cells, 16)),
        *per_gate(lambda: matrix(cells, size)),
        *(
            per_gate(lambda: vector(I16) if is_integer else matrix(cells), (0, 1, 3))
            if peephole
            else [-1] * 3
        ),
        *per_gate(lambda: vector(I32)),
        *([matrix(size, cells), vector(I32, size)] if projection else [-1] * 2),
        *(m.tensor(*spec, variable=True) for spec in state),
        *(per_gate(lambda: vector(I16)) if norm else [-1] * 4),
    ]


@case("UNIDIRECTIONAL_SEQUENCE_LSTM", F32, I8)
@case("LSTM", F32)
def lstm(m, name, dtype):
    forms = [{}, {"coupled": True, "peephole": True}, {"projection": True, "norm": True}]
    for stored, (which, form) in itertools.product(
        (F32, I8) if dtype == F32 else (I8,), enumerate(forms)
    ):
        options = {
            "fused_activation_function": TANH,
            "cell_clip": 10.0 * which,
            "proj_clip": 0.4 * which,
        }
        options.update({} if name == "LSTM" else {"time_major": which == 1})
        x = m.x((2, 16) if name == "LSTM" else (5, 2, 16) if which == 1 else (2, 5, 16), dtype)
        if dtype == I8:
            options["intermediates"] = [
                *(m.tensor(I16, q=(2**-10, 0)) for _ in range(4)),
                m.tensor(I8, q=(1 / 128, 3)),
            ]
        result = m.y(dtype, (1 / 128, 3) if dtype == I8 else None)
        yield m.op(
            name,
            lstm_operands(m, x, stored, **form),
            result,
            asymmetric_quantize_inputs=which > 0,
            **options,
        )


@case("BIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_LSTM", F32)
def bidirectional(m, name, dtype):
    for merged in (False, True):
        x = m.x((5, 2, 16) if merged else (2, 5, 16))
        if "LSTM" in name:
            ahead, back = (lstm_operands(m, x, F32) for _ in range(2))
            operands = [x, *ahead[1:18], *back[1:18], *ahead[18:20], *back[18:20], *[-1] * 9]
        else:
            sides = [
                [m.c((7, 16)), m.c((7, 7)), m.c((7,)), m.tensor(F32, (2, 7), variable=True)]
                for _ in range(2)
            ]
            operands = [x, *sides[0], *sides[1], -1, -1, -1]
        options = {"merge_outputs": merged, "time_major": merged, "fused_activation_function": TANH}
        yield m.op(name, operands, [m.y() for _ in range(2 - merged)], **options)


@case("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL", F32)
def random(m, name, dtype):
    for shape, seeds in (([3, 6], (5, 0)), ([2, 40], (-(2**40) - 7, 2**35 + 1))):
        yield m.op(
            "ADD", [m.x(()), m.op(name, [m.constant(shape)], m.y(), seed=seeds[0], seed2=seeds[1])]
        )


@case("MULTINOMIAL", F32)
def multinomial(m, name, dtype):
    for result in (I32, I64):
        yield m.op(name, [m.x((3, 7)), m.constant(5)], m.y(result), seed=3, seed2=4)
