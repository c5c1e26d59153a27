"""The plain recurrent layers: state = activation(weights * x + recurrent * state + bias)."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node
from tvm_tflite_ext.convert.ops.recurrent import sequence
from tvm_tflite_ext.convert.ops.recurrent.products import project
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value

# The operands of one direction, counted from its first.
_WEIGHTS, _RECURRENT, _BIAS, _STATE = range(4)
# Positions among all operands.
_FORWARD, _BACKWARD = 1, 5
_AUXILIARY, _FORWARD_AUXILIARY_WEIGHTS, _BACKWARD_AUXILIARY_WEIGHTS = 9, 10, 11


@builtin("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", inputs=5, types=("float32",))
def rnn(builder: Builder, node: Node) -> Value:
    return _run(builder, node, _FORWARD)


@builtin("BIDIRECTIONAL_SEQUENCE_RNN", inputs=(9, 12), outputs=(1, 2), types=("float32",))
def bidirectional_rnn(builder: Builder, node: Node) -> list[Value]:
    source, auxiliary = sequence.sources(node, _AUXILIARY, _FORWARD_AUXILIARY_WEIGHTS)
    forward = _run(builder, node, _FORWARD, 0, auxiliary)
    backward = _run(builder, node, _BACKWARD, source, auxiliary)
    return sequence.both_directions(builder, node, forward, backward)


def _run(
    builder: Builder, node: Node, first: int, source: int = 0, auxiliary: int | None = None
) -> Value:
    states, step_weights = [first + _STATE], [first + _RECURRENT]
    direction = sequence.Direction(states, step_weights, source, auxiliary, first == _BACKWARD)
    return sequence.over_time(builder, node, functools.partial(_Cell, builder, first), direction)


@dataclass(frozen=True)
class _Cell:
    builder: Builder
    first: int
    node: Node

    def prepare(self, x: Value, auxiliary: Value | None) -> Value:
        sums = self._project(x, self.first + _WEIGHTS, self.node.input(self.first + _BIAS))
        if auxiliary is None:
            return sums
        is_forward = self.first == _FORWARD
        weights = _FORWARD_AUXILIARY_WEIGHTS if is_forward else _BACKWARD_AUXILIARY_WEIGHTS
        return self._project(auxiliary, weights, sums)

    def step(self, prepared: Value, states: Sequence[Value]) -> list[Value]:
        sums = self._project(states[0], self.first + _RECURRENT, prepared)
        return [self.builder.map(scales.full_activation(self.node), sums)]

    def _project(self, x: Value, position: int, addend: Value) -> Value:
        return project(self.builder, self.node, x, [self.node.input(position)], addend)
