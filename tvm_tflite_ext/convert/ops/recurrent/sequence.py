"""Running a cell along a sequence. Time is a loop, never unrolled."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from tvm_tflite_ext.base.sizes import Varying
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require, require_rank
from tvm_tflite_ext.convert.value import Value


class Cell(Protocol):
    def prepare(self, x: Value, auxiliary: Value | None) -> Value:
        """The part that needs no state, for all of [time, batch, size] at once."""

    def step(self, prepared: Value, states: Sequence[Value]) -> list[Value]:
        """The new states, of which the first is also the result."""


class Direction(NamedTuple):
    """One pass over a sequence. The numbers are positions of the node's operands."""

    states: Sequence[int]
    # The weights that `Cell.step` reads.
    step_weights: Sequence[int]
    source: int = 0
    auxiliary: int | None = None
    backward: bool = False


def present(node: Node, position: int | None) -> Value | None:
    """An optional operand. Old converters left one out by making it empty."""
    value = None if position is None else node.optional(position)
    return value if value is not None and value.size else None


def over_time(
    builder: Builder, node: Node, make_cell: Callable[[Node], Cell], direction: Direction
) -> Value:
    """The cell's result at each time. Its last states are stored in their variables."""
    x = node.input(direction.source)
    require_rank(x, 2, 3)
    require(x.size, f"{x.name!r} must not be empty")
    is_time_major = node.option("time_major") or x.rank == 2
    axes = (0, 1, 2) if is_time_major else (1, 0, 2)
    order = slice(None, None, -1 if direction.backward else 1)

    def in_time_order(value: Value) -> Value:
        if value.rank == 2:
            value = builder.reshape(value, (1, *value.shape))
        return builder.slice(builder.transpose(value, axes), order)

    auxiliary = present(node, direction.auxiliary)
    if auxiliary is not None:
        auxiliary = in_time_order(auxiliary)
    prepared = make_cell(node).prepare(in_time_order(x), auxiliary)
    steps, batch, width = prepared.shape
    if isinstance(batch, Varying):
        state = node.input(direction.states[0])
        message = f"its batch must be that of its state, whose shape is {list(state.shape)}"
        (batch,) = varying.same_shape(builder, (batch,), state.shape[-2:-1] or (1,), message)
        prepared = builder.reshape(prepared, (steps, batch, width))
    states = [builder.reshape(node.input(position), (batch, -1)) for position in direction.states]
    results, *states = _loop(builder, node, make_cell, direction, prepared, states)
    for position, state in zip(direction.states, states, strict=True):
        node.update(position, builder.reshape(state, node.input(position).shape))
    results = builder.transpose(builder.slice(results, order), axes)
    return builder.reshape(results, results.shape[-x.rank :])


def _loop(
    builder: Builder,
    node: Node,
    make_cell: Callable[[Node], Cell],
    direction: Direction,
    prepared: Value,
    states: list[Value],
) -> list[Value]:
    """The results stacked along time, then the last states."""
    if prepared.shape[0] == 1:
        states = make_cell(node).step(builder.reshape(prepared, prepared.shape[1:]), states)
        return [builder.reshape(states[0], (1, *states[0].shape)), *states]
    # A loop's body sees no value from outside but constants, so computed weights are carried.
    computed = [position for position in direction.step_weights if _is_computed(node, position)]
    count = len(states)

    def body(values: Sequence[Value]) -> list[Value]:
        current, *carried = values
        old_states, weights = carried[:count], carried[count:]
        operands = list(node.operands)
        for position, inside in zip(computed, weights, strict=True):
            operands[position] = replace(node.input(position), expr=inside.expr)
        new_states = make_cell(replace(node, operands=operands)).step(current, old_states)
        return [new_states[0], *new_states, *weights]

    results, *carried = builder.scan(body, prepared, [*states, *map(node.input, computed)])
    return [results, *carried[:count]]


def _is_computed(node: Node, position: int) -> bool:
    value = present(node, position)
    return value is not None and value.data is None


def sources(node: Node, auxiliary: int, auxiliary_weights: int) -> tuple[int, int | None]:
    """The backward pass's input, and the auxiliary input of both passes.

    Without weights of its own, an auxiliary input is the backward result of an earlier layer, and
    feeds the backward pass alone.
    """
    if present(node, auxiliary) is None:
        return 0, None
    if present(node, auxiliary_weights) is None:
        return auxiliary, None
    return 0, auxiliary


def both_directions(builder: Builder, node: Node, forward: Value, backward: Value) -> list[Value]:
    if node.option("merge_outputs"):
        return [builder.concatenate([forward, backward], 2)]
    return [forward, backward]
