"""`concatenate(x[:i], item, x[i + 1:])`, which is how the converter writes to a list, as in every Keras 3 RNN.

The sizes of the two slices depend on data, but that of the result does not. So the three operators convert as one.
"""

import collections
import dataclasses

import numpy as np

from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import Node, require, require_same_type
from tvm_tflite_ext.convert.ops.movement.scatter import scatter_rows
from tvm_tflite_ext.convert.registry import Converter
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.model.graph import Graph, Operator, Tensor

# The operators whose converters a splice takes the place of.
SPLICED = ("SLICE", "CONCATENATION")


def find_splices(graph: Graph) -> dict[Operator, Operator | None]:
    """Each such concatenation with the inputs that `SPLICE` takes, and None for its slices."""
    tensors = graph.tensors
    uses = collections.Counter(
        [*graph.outputs, *(index for op in graph.operators for index in op.inputs)]
    )
    slices = {
        op.outputs[0]: op for op in graph.operators if _is(op, "SLICE") and uses[op.outputs[0]] == 1
    }
    found: dict[Operator, Operator | None] = {}
    for op in graph.operators:
        if (
            not _is(op, "CONCATENATION")
            or any(op.options.values())
            or not slices.keys() >= set(op.inputs[::2])
        ):
            continue
        head, item, tail = slices[op.inputs[0]], op.inputs[1], slices[op.inputs[2]]
        (x, start, head_size), (other, tail_start, tail_size) = head.inputs, tail.inputs
        is_split = (
            x == other and _holds_only(tensors[start], 0) and _holds_only(tensors[tail_size], -1)
        )
        is_plain = len({_storage(tensors[index]) for index in (x, item, *op.outputs)}) == 1
        if is_split and is_plain and tensors[head_size].data is None:
            found |= {
                head: None,
                tail: None,
                op: dataclasses.replace(op, inputs=(x, item, head_size, tail_start)),
            }
    return found


def _is(op: Operator, name: str) -> bool:
    return (op.name, op.is_custom, len(op.inputs), len(op.outputs)) == (
        name,
        False,
        3,
        1,
    ) and -1 not in op.inputs


def _holds_only(tensor: Tensor, number: int) -> bool:
    return tensor.data is not None and bool((tensor.data == number).all())


def _storage(tensor: Tensor) -> tuple[object, ...]:
    fields = tensor.quantization
    return (
        tensor.type,
        fields and fields.scales.tobytes(),
        fields and fields.zero_points.tobytes(),
    )


def _splice(builder: Builder, node: Node) -> Value:
    x, item, head_size, tail_start = node.inputs
    require_same_type(x, item)
    rank = len(x.file_shape)
    require(
        rank and head_size.shape == tail_start.shape == (rank,),
        f"its slices must each name {rank} axes",
    )
    fits = item.rank == x.rank and item.shape[1:] == x.shape[1:]
    require(fits, f"shapes {list(x.shape)} and {list(item.shape)} differ outside axis 0")
    is_first, extents = (
        builder.constant(np.arange(rank) == 0),
        builder.constant(x.file_shape, head_size.dtype),
    )
    is_whole = builder.map(
        lambda first, n, size, start: (
            first | ((size.equals(-1) | size.equals(n)) & start.equals(0))
        ),
        is_first,
        extents,
        head_size,
        tail_start,
    )
    builder.check(is_whole, f"its slices of {x.name!r} must keep all axes but the first whole")
    stop, start = (builder.slice(vector, slice(1)) for vector in (head_size, tail_start))
    length, count = x.shape[0], item.shape[0]
    if stop.data is not None and start.data is not None:
        (stop_at,), (start_at,) = stop.data.tolist(), start.data.tolist()
        require(
            -1 <= stop_at <= length and 0 <= start_at <= length,
            f"its slices leave shape {list(x.shape)}",
        )
        head, tail = (
            builder.slice(x, slice(None if stop_at < 0 else stop_at)),
            builder.slice(x, slice(start_at, None)),
        )
        return builder.concatenate([head, item, tail], 0)
    is_inside = builder.map(
        lambda i, j: (i >= 0) & (i <= length - count) & j.equals(i + count), stop, start
    )
    builder.check(
        is_inside,
        f"it must replace {count} of the {length} rows of {x.name!r}, so that the shape is static",
    )
    rows = builder.map(
        lambda i, row: i.astype("int32") + row, stop, builder.constant(positions(count))
    )
    return scatter_rows(builder, "set", x, 1, rows, item)


SPLICE = Converter("CONCATENATION", _splice, 4, 1, None, 0, relay=False, is_ours=True)
