"""The LSTM operators."""

from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require
from tvm_tflite_ext.convert.ops.recurrent.lstm_cells import (
    CELL,
    FORGET,
    INPUT,
    OUTPUT,
    FloatCell,
    Gate,
    IntegerCell,
)
from tvm_tflite_ext.convert.ops.recurrent.rnn import (
    both_directions,
    over_time,
    refuse_auxiliary_input,
)
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value

# Where each group of operands starts, counted from the first weight matrix.
_RECURRENT, _BIAS, _PROJECTION = 4, 11, 15
_PEEPHOLES = {INPUT: 8, FORGET: 9, OUTPUT: 10}


def _lstm(
    builder: Builder,
    node: Node,
    first: int,
    state: int,
    norms: int | None = None,
    backward: bool = False,
) -> Value:
    def optional(position: int | None) -> Value | None:
        value = None if position is None else node.optional(position)
        return value if value is not None and value.size else None

    gates = [
        Gate(
            kind,
            weights=node.input(first + kind),
            recurrent=node.input(first + _RECURRENT + kind),
            bias=node.input(first + _BIAS + kind),
            peephole=optional(first + _PEEPHOLES[kind] if kind in _PEEPHOLES else None),
            norm=optional(None if norms is None else norms + kind),
        )
        for kind in (INPUT, FORGET, CELL, OUTPUT)
        if kind != INPUT or optional(first) is not None
    ]
    sizes = {
        value.shape[:1] for gate in gates for value in (gate.weights, gate.recurrent, gate.bias)
    }
    require(len(sizes) == 1, "its gates must all have the same number of cells")
    is_integer = node.input(0).dtype == "int8"
    if is_integer and len(node.intermediates) != 5:
        raise UnsupportedModelError(
            "only the integer form with 16-bit gates, which has five intermediates, is supported"
        )
    projection = optional(first + _PROJECTION), optional(first + _PROJECTION + 1)
    cell = (IntegerCell if is_integer else FloatCell)(
        builder, node, gates, *projection, node.input(state), node.input(state + 1)
    )
    return over_time(builder, node, cell.prepare, cell.step, (state, state + 1), backward)


@builtin(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "LSTM",
    inputs=(1, 24),
    outputs=(1, 4),
    types=("float32", "int8"),
)
def lstm(builder: Builder, node: Node) -> Value:
    if node.option("kernel_type") or node.option("diagonal_recurrent_tensors"):
        raise UnsupportedModelError(
            "the basic kernel and diagonal recurrent weights are not supported"
        )
    return _lstm(builder, node, 1, 18, 20)


@builtin("BIDIRECTIONAL_SEQUENCE_LSTM", inputs=(1, 48), outputs=(1, 2), types=("float32",))
def bidirectional_lstm(builder: Builder, node: Node) -> list[Value]:
    refuse_auxiliary_input(node, 39)
    return both_directions(
        builder, node, _lstm(builder, node, 1, 35), _lstm(builder, node, 18, 37, backward=True)
    )
