"""Operators with state."""

import itertools

from model_writer import RELU, TANH
from support import F32, I8, I16, I32, I64

from audit.table import case

# The quantization of an integer LSTM's hidden state.
HIDDEN = (1 / 128, 3)


def state(m, size):
    return m.tensor(F32, (2, size), variable=True)


@case("RNN UNIDIRECTIONAL_SEQUENCE_RNN", F32)
def recurrent(m, name, dtype):
    for stored in (F32, I8):
        x = m.x((2, 6) if name == "RNN" else (2, 5, 6))
        weights, bias = m.weights(x, (7, 6), stored=stored, per_channel=False)
        recurrent, _ = m.weights(x, (7, 7), stored=stored, per_channel=False)
        yield m.op(name, [x, weights, recurrent, bias, state(m, 7)], fused_activation_function=TANH)


@case("SVDF", F32)
def svdf(m, name, dtype):
    operands = [m.x((2, 6)), m.c((8, 6)), m.c((8, 5)), m.c((4,)), state(m, 40)]
    yield m.op(name, operands, rank=2, fused_activation_function=RELU)


def lstm_operands(m, x, stored, coupled=False, peephole=False, projection=False, norm=False):
    """All 24, for a batch of 2, an input of 16 and 8 cells."""
    cells = 8
    size = 5 if projection else cells
    is_integer = m.dtype_of(x) == I8

    def per_gate(make, count=4):
        input_gate = -1 if coupled else make()
        return [input_gate, *(make() for _ in range(count - 1))]

    def matrix(*shape):
        if stored == I8:
            return m.c(shape, I8, (0.004, 0), (-127, 127))
        return m.c(shape, stored, None, (-0.5, 0.5))

    def vector(integer_type, length=cells):
        if is_integer:
            return m.c((length,), integer_type, (1e-4, 0), (-3000, 3000))
        return m.c((length,), bounds=(-1, 1))

    def peephole_weights():
        return vector(I16) if is_integer else matrix(cells)

    operands = [x]
    operands += per_gate(lambda: matrix(cells, 16))
    operands += per_gate(lambda: matrix(cells, size))
    operands += per_gate(peephole_weights, 3) if peephole else [-1, -1, -1]
    operands += per_gate(lambda: vector(I32))
    operands += [matrix(size, cells), vector(I32, size)] if projection else [-1, -1]
    if is_integer:
        operands.append(m.tensor(I8, (2, size), HIDDEN, variable=True))
        operands.append(m.tensor(I16, (2, cells), (2**-11, 0), variable=True))
    else:
        operands += [state(m, size), state(m, cells)]
    operands += per_gate(lambda: vector(I16)) if norm else [-1, -1, -1, -1]
    return operands


@case("UNIDIRECTIONAL_SEQUENCE_LSTM", F32, I8)
@case("LSTM", F32)
def lstm(m, name, dtype):
    forms = [{}, {"coupled": True, "peephole": True}, {"projection": True, "norm": True}]
    stored_types = (F32, I8) if dtype == F32 else (I8,)
    for stored, (index, form) in itertools.product(stored_types, enumerate(forms)):
        options = {
            "fused_activation_function": TANH,
            "cell_clip": 10.0 * index,
            "proj_clip": 0.4 * index,
            "asymmetric_quantize_inputs": index > 0,
        }
        shape = (2, 16)
        if name != "LSTM":
            options["time_major"] = index == 1
            shape = (5, 2, 16) if options["time_major"] else (2, 5, 16)
        x = m.x(shape, dtype)
        if dtype == I8:
            gate_sums = [m.tensor(I16, q=(2**-10, 0)) for _ in range(4)]
            options["intermediates"] = [*gate_sums, m.tensor(I8, q=HIDDEN)]
        result = m.y(dtype, HIDDEN if dtype == I8 else None)
        yield m.op(name, lstm_operands(m, x, stored, **form), result, **options)


def bidirectional_operands(m, name, x):
    """Those before the auxiliary input."""
    if "LSTM" in name:
        ahead, back = lstm_operands(m, x, F32), lstm_operands(m, x, F32)
        weights, states = slice(1, 18), slice(18, 20)
        return [x, *ahead[weights], *back[weights], *ahead[states], *back[states]]
    operands = [x]
    for _ in range(2):
        operands += [m.c((7, 16)), m.c((7, 7)), m.c((7,)), state(m, 7)]
    return operands


@case("BIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_LSTM", F32)
def bidirectional(m, name, dtype):
    omitted = [-1 for _ in range(9 if "LSTM" in name else 3)]
    for merged in (False, True):
        x = m.x((5, 2, 16) if merged else (2, 5, 16))
        operands = bidirectional_operands(m, name, x) + omitted
        results = [m.y()] if merged else [m.y(), m.y()]
        options = {"merge_outputs": merged, "time_major": merged, "fused_activation_function": TANH}
        yield m.op(name, operands, results, **options)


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
