"""What the float and the integer LSTM cell share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element

INPUT, FORGET, CELL, OUTPUT = range(4)


@dataclass(frozen=True)
class Gate:
    """What multiplies the input, the hidden state, the cell state and the auxiliary input."""

    kind: int
    weights: Value
    recurrent: Value
    bias: Value
    peephole: Value | None
    norm: Value | None
    auxiliary: Value | None


class GateSum(NamedTuple):
    gate: Gate
    total: Value


@dataclass(frozen=True)
class GatedCell:
    """`gates` lacks the input gate where that is coupled to the forget gate."""

    builder: Builder
    node: Node
    gates: Sequence[Gate]
    projection: Value | None
    projection_bias: Value | None
    hidden_state: Value
    cell_state: Value

    def split(self, joined: Value) -> dict[int, GateSum]:
        """The sums of all gates side by side, by the kind of gate."""
        parts = self.builder.split(joined, 1, [gate.weights.shape[0] for gate in self.gates])
        return {each.gate.kind: each for each in map(GateSum, self.gates, parts)}

    def early_bias(self) -> Value | None:
        """With layer normalization the bias is added after it instead."""
        if self.gates[0].norm is not None:
            return None
        return self.builder.concatenate([gate.bias for gate in self.gates], 0)


def clipped(x: Element, limit: float) -> Element:
    """A limit of zero is none."""
    return x.clamp(-limit, limit) if limit > 0 else x
