"""Lookups by sparse ids and by key."""

import math

from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import Node, integers, require, require_rank
from tvm_tflite_ext.convert.ops.movement.indexing import check_indices, flat_indices
from tvm_tflite_ext.convert.ops.movement.scatter import scatter_rows
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element, where

_MEAN, _ROOT_OF_SQUARES = 1, 2


@builtin("EMBEDDING_LOOKUP_SPARSE", inputs=5, types=("float32",), typed_input=4)
def embedding_lookup_sparse(builder: Builder, node: Node) -> Value:
    ids, indices, dense_shape, weights, table = node.inputs
    require_rank(ids, 1)
    shape, combiner = tuple(integers(dense_shape))[:-1], node.option("combiner")
    fits = (
        indices.shape == (ids.size, len(shape) + 1)
        and weights.shape == ids.shape
        and table.rank >= 2
    )
    require(fits, "its ids, indices, dense shape and weights do not fit together")
    check_indices(builder, ids, table.shape[0], ids.name)
    rows = flat_indices(builder, builder.slice(indices, slice(None), slice(-1)), shape)
    weights = builder.reshape(weights, (-1, 1))

    def summed(terms: Value) -> Value:
        zeros = builder.broadcast_to(
            builder.constant(0, "float32"), (math.prod(shape), terms.shape[1])
        )
        return scatter_rows(builder, "sum", zeros, 1, rows, terms)

    vectors = builder.gather(builder.reshape(table, (table.shape[0], -1)), ids)
    result = summed(builder.map(Element.__mul__, vectors, weights))
    if combiner in (_MEAN, _ROOT_OF_SQUARES):
        totals = summed(builder.map(lambda w: w if combiner == _MEAN else w * w, weights))
        counts = summed(builder.broadcast_to(builder.constant(1, "float32"), weights.shape))
        divisors = builder.map(
            lambda e, n: where(n > 0, e if combiner == _MEAN else e.call("sqrt"), 1), totals, counts
        )
        result = builder.map(Element.__truediv__, result, divisors)
    return builder.reshape(result, (*shape, *table.shape[1:]))


@builtin("HASHTABLE_LOOKUP", inputs=3, outputs=2, types=("int32",))
def hashtable_lookup(builder: Builder, node: Node) -> list[Value]:
    wanted, keys, table = node.inputs
    require_rank(wanted, 1)
    require(
        keys.size and keys.shape == table.shape[:1],
        f"{keys.name!r} must hold one key for each row of values",
    )
    matches = builder.map(
        lambda a, b, row: where(a.equals(b), row, -1),
        builder.reshape(wanted, (-1, 1)),
        keys,
        builder.constant(positions(keys.size)),
    )
    rows = builder.reduce("max", matches, [1], keep_dims=False)
    column = builder.reshape(rows, (-1, *[1] * (table.rank - 1)))
    found = builder.map(lambda row, e: where(row < 0, 0, e), column, builder.gather(table, rows))
    return [found, builder.map(lambda row: (row >= 0).astype("uint8"), rows)]
