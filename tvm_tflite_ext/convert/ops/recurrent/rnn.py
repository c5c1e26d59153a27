"""Recurrent layers other than the LSTM, and what they share with it. Time is a loop, never unrolled."""

from collections.abc import Callable, Sequence

import numpy as np

from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.convert.builder import Body, Builder
from tvm_tflite_ext.convert.node import Node, constant, require, require_rank
from tvm_tflite_ext.convert.ops.layers import hybrid
from tvm_tflite_ext.convert.ops.layers.layer import Layer, is_hybrid, widened
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element


def stacked(builder: Builder, x: Value, weights: Sequence[Value]) -> tuple[Layer, Value]:
    """Several matrices as one layer over the last axis of `x`."""
    for matrix in weights:
        require(
            matrix.shape[1:] == x.shape[-1:],
            f"{matrix.name!r} of shape {list(matrix.shape)} does not fit {list(x.shape)}",
        )
    joined = builder.concatenate([builder.constant(constant(matrix)) for matrix in weights], 0)
    return Layer.dense(x.size // x.shape[-1], x.shape[-1], joined.shape[0]), joined


def project(
    builder: Builder, node: Node, x: Value, weights: Sequence[Value], addend: Value | None
) -> Value:
    """addend + x times the stacked matrices, in float or dynamic-range arithmetic."""
    layer, joined = stacked(builder, x, weights)
    if is_hybrid(x, joined):
        rows = hybrid.quantize_rows(
            builder, x, layer.batch, bool(node.option("asymmetric_quantize_inputs"))
        )
        sums = hybrid.scaled_sums(
            builder,
            layer,
            rows,
            joined,
            np.concatenate([scales.channel_scales(w, 0)[0] for w in weights]),
        )
    else:
        joined = widened(builder, joined)
        require(joined.dtype == x.dtype, f"{x.type} input does not go with {joined.type} weights")
        sums = layer.accumulate(builder, x, joined)
    sums = builder.reshape(sums, (*x.shape[:-1], layer.filters))
    return sums if addend is None else builder.map(Element.__add__, addend, sums)


def over_time(
    builder: Builder,
    node: Node,
    prepare: Callable[[Value], Value],
    step: Body,
    states: Sequence[int],
    backward: bool = False,
) -> Value:
    """Run `step` along input 0, after `prepare` has seen all of it. `states` are the variable inputs' positions."""
    x = node.input(0)
    require_rank(x, 2, 3)
    require(x.size, f"{x.name!r} must not be empty")
    order = (0, 1, 2) if node.option("time_major") or x.rank == 2 else (1, 0, 2)
    direction = slice(None, None, -1 if backward else 1)
    sequence = builder.transpose(builder.reshape(x, (1, *x.shape)[-3:]), order)
    sequence = prepare(builder.slice(sequence, direction))
    carried = [
        builder.reshape(node.input(position), (sequence.shape[1], -1)) for position in states
    ]
    if sequence.shape[0] == 1:
        result, *carried = step([builder.reshape(sequence, sequence.shape[1:]), *carried])
        result = builder.reshape(result, (1, *result.shape))
    else:
        result, *carried = builder.scan(step, sequence, carried)
    for position, value in zip(states, carried, strict=True):
        node.update(position, builder.reshape(value, node.input(position).shape))
    result = builder.transpose(builder.slice(result, direction), order)
    return builder.reshape(result, result.shape[-x.rank :])


def both_directions(builder: Builder, node: Node, forward: Value, backward: Value) -> list[Value]:
    return (
        [builder.concatenate([forward, backward], 2)]
        if node.option("merge_outputs")
        else [forward, backward]
    )


def refuse_auxiliary_input(node: Node, position: int) -> None:
    if (value := node.optional(position)) is not None and value.size:
        raise UnsupportedModelError(
            "an auxiliary input is not supported; concatenate it with the main input"
        )


def _rnn(builder: Builder, node: Node, first: int, backward: bool = False) -> Value:
    weights, recurrent, bias = (node.input(first + i) for i in range(3))

    def step(values: Sequence[Value]) -> list[Value]:
        hidden = builder.map(
            scales.full_activation(node), project(builder, node, values[1], [recurrent], values[0])
        )
        return [hidden, hidden]

    return over_time(
        builder,
        node,
        lambda x: project(builder, node, x, [weights], bias),
        step,
        [first + 3],
        backward,
    )


@builtin("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", inputs=5, types=("float32",))
def rnn(builder: Builder, node: Node) -> Value:
    return _rnn(builder, node, 1)


@builtin("BIDIRECTIONAL_SEQUENCE_RNN", inputs=(9, 12), outputs=(1, 2), types=("float32",))
def bidirectional_rnn(builder: Builder, node: Node) -> list[Value]:
    refuse_auxiliary_input(node, 9)
    return both_directions(
        builder, node, _rnn(builder, node, 1), _rnn(builder, node, 5, backward=True)
    )


@builtin("SVDF", inputs=(3, 5), types=("float32", "int8"))
def svdf(builder: Builder, node: Node) -> Value:
    x, feature_weights, time_weights, bias, state = (
        *map(node.input, range(3)),
        node.optional(3),
        node.input(4),
    )
    require_rank(x, 2)
    require_rank(time_weights, 2)
    (filters, memory), rank, batch = time_weights.shape, node.option("rank"), x.shape[0]
    require(rank > 0 and filters % rank == 0, f"rank {rank} does not divide {filters} filters")
    if x.dtype == "float32":
        features = project(builder, node, x, [feature_weights], None)
        if time_weights.dtype != "float32":
            scale = scales.affine(time_weights).scale
            time_weights = builder.map(
                lambda w: w.view("int8").astype("float32") * scale, time_weights
            )
    else:
        source, held = scales.affine(x), scales.affine(state)
        layer, joined = stacked(builder, x, [feature_weights])
        real = source.scale * scales.affine(feature_weights).scale / held.scale
        features = builder.map(
            held.store,
            layer.accumulate(builder, x, joined, None, (source.zero, 0), np.full(filters, real)),
        )
    older = builder.slice(
        builder.reshape(state, (batch, filters, memory)), slice(None), slice(None), slice(1, None)
    )
    history = builder.concatenate([older, builder.reshape(features, (batch, filters, 1))], 2)
    node.update(4, builder.reshape(history, state.shape))
    wide = "float32" if x.dtype == "float32" else "int32"
    terms = builder.map(lambda h, w: h.astype(wide) * w.astype(wide), history, time_weights)
    sums = builder.reduce(
        "sum", builder.reshape(terms, (batch, filters // rank, rank * memory)), [2], keep_dims=False
    )
    if x.dtype == "float32":
        return hybrid.add_bias(builder, sums, bias, scales.full_activation(node))
    result = scales.affine(node.output)
    real = held.scale * scales.affine(time_weights).scale / result.scale
    return hybrid.add_bias(builder, sums, bias, lambda e: result.store(scales.scale_by(e, real)))
