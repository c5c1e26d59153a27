"""The LSTM operators: where each finds its operands, and which cell it runs."""

import functools
from typing import NamedTuple

from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require, require_type
from tvm_tflite_ext.convert.ops.recurrent import sequence
from tvm_tflite_ext.convert.ops.recurrent.lstm_float import FloatCell
from tvm_tflite_ext.convert.ops.recurrent.lstm_gates import CELL, FORGET, INPUT, OUTPUT, Gate
from tvm_tflite_ext.convert.ops.recurrent.lstm_integer import IntegerCell
from tvm_tflite_ext.convert.ops.recurrent.sequence import present
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value

# Where each group of operands starts, counted from the first weight matrix.
_RECURRENT, _BIAS, _PROJECTION, _PROJECTION_BIAS = 4, 11, 15, 16
_PEEPHOLES = {INPUT: 8, FORGET: 9, OUTPUT: 10}
_GATES = (INPUT, FORGET, CELL, OUTPUT)


class _Places(NamedTuple):
    """The position of the first operand in each group of one direction."""

    weights: int
    states: int
    norms: int | None = None
    auxiliary_weights: int | None = None


_UNIDIRECTIONAL = _Places(weights=1, states=18, norms=20)
_FORWARD = _Places(weights=1, states=35, auxiliary_weights=40)
_BACKWARD = _Places(weights=18, states=37, auxiliary_weights=44)
_AUXILIARY, _AUXILIARY_FORGET_WEIGHTS = 39, 41


@builtin(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "LSTM",
    inputs=(1, 24),
    outputs=(1, 4),
    types=("float32", "int8"),
)
def lstm(builder: Builder, node: Node) -> Value:
    """As in LiteRT, its rank tells whether a recurrent matrix is diagonal, and not the option."""
    if node.option("kernel_type"):
        raise UnsupportedModelError("the basic kernel is not supported; use the full one")
    return _run(builder, node, _UNIDIRECTIONAL)


@builtin("BIDIRECTIONAL_SEQUENCE_LSTM", inputs=(1, 48), outputs=(1, 2), types=("float32",))
def bidirectional_lstm(builder: Builder, node: Node) -> list[Value]:
    source, auxiliary = sequence.sources(node, _AUXILIARY, _AUXILIARY_FORGET_WEIGHTS)
    forward = _run(builder, node, _FORWARD, 0, auxiliary)
    backward = _run(builder, node, _BACKWARD, source, auxiliary)
    return sequence.both_directions(builder, node, forward, backward)


def _run(
    builder: Builder, node: Node, places: _Places, source: int = 0, auxiliary: int | None = None
) -> Value:
    states = [places.states, places.states + 1]
    step_weights = [*range(places.weights + _RECURRENT, places.weights + _PROJECTION_BIAS + 1)]
    if places.norms is not None:
        step_weights += [places.norms + kind for kind in _GATES]
    direction = sequence.Direction(states, step_weights, source, auxiliary, places == _BACKWARD)
    return sequence.over_time(builder, node, functools.partial(_cell, builder, places), direction)


def _cell(builder: Builder, places: _Places, node: Node) -> sequence.Cell:
    is_coupled = present(node, places.weights + INPUT) is None
    kinds = (FORGET, CELL, OUTPUT) if is_coupled else _GATES
    gates = [_gate(node, places, kind) for kind in kinds]
    parts = [part for gate in gates for part in (gate.weights, gate.recurrent, gate.bias)]
    sizes = {part.shape[:1] for part in parts}
    require(len(sizes) == 1, "its gates must all have the same number of cells")
    is_integer = node.input(0).dtype == "int8"
    for gate in gates:
        require_type(gate.bias, "int32" if is_integer else "float32")
        require_type(gate.norm, "int16" if is_integer else "float32")
    require_type(node.input(places.states), node.input(0).dtype)
    require_type(node.input(places.states + 1), "int16" if is_integer else "float32")
    cell_type = IntegerCell if is_integer else FloatCell
    return cell_type(
        builder,
        node,
        gates,
        projection=present(node, places.weights + _PROJECTION),
        projection_bias=present(node, places.weights + _PROJECTION_BIAS),
        hidden_state=node.input(places.states),
        cell_state=node.input(places.states + 1),
    )


def _gate(node: Node, places: _Places, kind: int) -> Gate:
    def in_group(start: int | None) -> Value | None:
        return None if start is None else present(node, start + kind)

    first = places.weights
    return Gate(
        kind,
        weights=node.input(first + kind),
        recurrent=node.input(first + _RECURRENT + kind),
        bias=node.input(first + _BIAS + kind),
        peephole=present(node, first + _PEEPHOLES[kind]) if kind in _PEEPHOLES else None,
        norm=in_group(places.norms),
        auxiliary=in_group(places.auxiliary_weights),
    )
