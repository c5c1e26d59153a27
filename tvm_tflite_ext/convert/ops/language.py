"""The custom operators of LiteRT's GenAI resolver: attention and its caches.

Their tensors are [batch, position, head, depth].
"""

import math

import numpy as np

from tvm_tflite_ext.base.sizes import fixed
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require, require_rank, require_type
from tvm_tflite_ext.convert.ops.idioms import count_up, insert_axis, vector_entry
from tvm_tflite_ext.convert.ops.movement.indexing import check_indices
from tvm_tflite_ext.convert.ops.movement.scatter import scatter_rows
from tvm_tflite_ext.convert.registry import converter
from tvm_tflite_ext.convert.standard import elementwise
from tvm_tflite_ext.convert.standard.table import TABLE
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir import functions
from tvm_tflite_ext.ir.formula import Element, where
from tvm_tflite_ext.model.check import check_shape

_HEADS_FIRST = (0, 2, 1, 3)
_USUAL_CACHE_LENGTH = 2048
# Sums of a position and a length stay within int32.
_LAST_POSITION = 1 << 30
_NO_ROW = -1


def _require_heads(*values: Value) -> None:
    for value in values:
        require_type(value, "float32")
        require_rank(value, 4)


@converter("odml.scaled_dot_product_attention", inputs=(3, 4), outputs=1)
def attention(builder: Builder, node: Node) -> Value:
    """Several heads of the queries may share one of the keys and values."""
    queries, keys, values = node.input(0), node.input(1), node.input(2)
    mask = node.optional(3)
    _require_heads(*node.inputs)
    heads, depth = map(fixed, queries.shape[2:])
    require(depth, f"{queries.name!r} must not have a depth of 0")
    scale, cap = node.custom_number("scale"), node.custom_number("logit_cap")
    scale = scale if scale > 0 else 1 / math.sqrt(depth)

    scaled = elementwise.multiply(builder, queries, builder.constant(scale, "float32"))
    columns = builder.transpose(_for_each_head(builder, keys, heads), (0, 1, 3, 2))
    scores = builder.matmul(builder.transpose(scaled, _HEADS_FIRST), columns)
    if cap > 0:
        scores = builder.map(lambda score: functions.tanh(score / cap) * cap, scores)
    if mask is not None:
        scores = elementwise.add(builder, scores, mask)
    weights = TABLE["nn.softmax"](builder, scores, axis=-1)
    mixed = builder.matmul(weights, _for_each_head(builder, values, heads))
    return builder.transpose(mixed, _HEADS_FIRST)


def _for_each_head(builder: Builder, x: Value, heads: int) -> Value:
    """Keys or values as [batch, head, position, depth], repeated for the heads that share them."""
    batch, length, groups, depth = x.shape
    fits = groups and heads % fixed(groups) == 0
    require(fits, f"the {groups} heads of {x.name!r} do not divide the {heads} of the queries")
    grouped = insert_axis(builder, builder.transpose(x, _HEADS_FIRST), 2)
    repeated = builder.broadcast_to(grouped, (batch, groups, heads // groups, length, depth))
    return builder.reshape(repeated, (batch, heads, length, depth))


def _checked_positions(builder: Builder, positions: Value, keys: Value, values: Value) -> Value:
    """The positions of the new keys and values, as int32."""
    _require_heads(keys, values)
    require_type(positions, "int32", "int64")
    message = f"{keys.name!r} and {values.name!r} need one shape, and a batch of 1"
    varying.same_shape(builder, keys.shape, (1, *values.shape[1:]), message)
    varying.same_shape(builder, keys.shape, values.shape, message)
    message = f"{positions.name!r} must have one position for each of the {keys.shape[1]} keys"
    varying.same_shape(builder, positions.shape, keys.shape[1:2], message)
    return builder.map(
        lambda e: e.clamp(-_LAST_POSITION, _LAST_POSITION).astype("int32"), positions
    )


@converter("odml.update_external_kv_cache", inputs=5, outputs=2)
def update_external_cache(builder: Builder, node: Node) -> list[Value]:
    """As in LiteRT, a position below the one before it ends the update."""
    key_cache, value_cache, given_positions, keys, values = node.inputs
    positions = _checked_positions(builder, given_positions, keys, values)
    _require_heads(key_cache, value_cache)
    for cache in (key_cache, value_cache):
        message = f"{cache.name!r} of shape {list(cache.shape)} does not fit {list(keys.shape)}"
        varying.same_shape(builder, cache.shape, (1, key_cache.shape[1], *keys.shape[2:]), message)

    numbers = count_up(builder, positions.size)
    earlier = builder.slice(builder.pad(positions, (1,), (0,), _NO_ROW), slice(positions.size))
    falls = builder.map(_number_if_lower, numbers, positions, earlier)
    is_written = builder.map(lambda i, end: i < end, numbers, builder.reduce("min", falls, [0]))
    used = builder.map(lambda flag, row: where(flag, row, 0), is_written, positions)
    check_indices(builder, used, key_cache.shape[1], given_positions.name)
    rows = builder.map(lambda flag, row: where(flag, row, _NO_ROW), is_written, positions)
    pairs = (key_cache, keys), (value_cache, values)
    return [scatter_rows(builder, "set", cache, 2, rows, new) for cache, new in pairs]


def _number_if_lower(number: Element, position: Element, earlier: Element) -> Element:
    return where(position < earlier, number, _LAST_POSITION)


@converter("odml.update_kv_cache", inputs=3, outputs=2)
def update_cache(builder: Builder, node: Node) -> list[Value]:
    """The caches are state, which signatures share. A full one drops its oldest entries."""
    given_positions, keys, values = node.inputs
    positions = _checked_positions(builder, given_positions, keys, values)
    layer = max(int(node.custom_number("layer_index")), 0)
    length = max(int(node.custom_number("kv_cache_max")), 0) or _USUAL_CACHE_LENGTH
    shape = (1, length, *map(fixed, keys.shape[2:]))
    check_shape(shape)
    count = keys.shape[1]
    varying.expect_at_most(builder, count, length, f"{count} keys do not fit a cache of {length}")

    # As in LiteRT, each operator has its own count of the entries that it has dropped.
    dropped_key = f"entries dropped by {node.label}"
    dropped = builder.state(dropped_key, np.zeros((), np.int32))
    start = builder.map(
        lambda first, gone: first - gone, vector_entry(builder, positions, 0), dropped
    )
    end = builder.map(lambda first, n: first + n, start, varying.from_size(builder, count))
    fits = builder.map(lambda first, last: (first >= 0) & (last <= 2 * length), start, end)
    builder.check(fits, f"{given_positions.name!r} lies before the cache, or too far past its end")
    shift = builder.map(lambda ok, last: where(ok, last - length, 0).clamp(0, None), fits, end)
    builder.set_state(dropped_key, builder.map(lambda gone, more: gone + more, dropped, shift))

    def row(ok: Element, number: Element, first: Element, moved: Element) -> Element:
        return where(ok, first - moved + number, _NO_ROW)

    rows = builder.map(row, fits, count_up(builder, count), start, shift)
    targets, sources = _moves(builder, shift, length)
    caches = []
    for role, new in (("keys", keys), ("values", values)):
        key = f"cached {role} of layer {layer}"
        cache = builder.state(key, np.zeros(shape, np.float32))
        require(cache.shape == shape, f"layer {layer} already has a cache of {list(cache.shape)}")
        cache = scatter_rows(builder, "set", cache, 2, targets, builder.gather(cache, sources, 1))
        cache = scatter_rows(builder, "set", cache, 2, rows, new)
        builder.set_state(key, cache)
        caches.append(cache)
    return caches


def _moves(builder: Builder, shift: Value, length: int) -> tuple[Value, Value]:
    """The rows to which a shift moves entries, and those from which it takes them."""
    if builder.has_varying_sizes:
        # So a step that drops nothing costs nothing.
        count = builder.map(lambda by: where(by > 0, length - by, 0), shift)
        targets = count_up(builder, varying.new_size(builder, count, 0, length, "a wrong shift"))
    else:
        targets = count_up(builder, length)

    def source(target: Element, by: Element) -> Element:
        return where(target + by < length, target + by, target)

    return targets, builder.map(source, targets, shift)
