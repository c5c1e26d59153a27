"""Tensor lists, as Keras's recurrent layers and `tf.TensorArray` use them.

`convert/lists.py` says how a list is held. An item that was never written reads as zeros.
"""

from tvm_tflite_ext.base import dtypes, sizes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.convert import lists, varying
from tvm_tflite_ext.convert.builder import ANY_NUMBER, Builder
from tvm_tflite_ext.convert.known import known_sizes
from tvm_tflite_ext.convert.node import Node, require, require_rank, require_type
from tvm_tflite_ext.convert.ops.flex.attributes import Attributes
from tvm_tflite_ext.convert.ops.idioms import filled, insert_axis
from tvm_tflite_ext.convert.ops.movement.indexing import check_indices
from tvm_tflite_ext.convert.ops.movement.scatter import scatter_rows
from tvm_tflite_ext.convert.registry import builtin, converter
from tvm_tflite_ext.convert.value import Value

_OPEN_ITEMS = (0,)


def _list(node: Node) -> Value:
    items = node.input(0)
    require(items.is_list and items.rank, f"{items.name!r} must be a tensor list")
    return items


def _index(builder: Builder, value: Value) -> Value:
    require(value.dtype == "int32" and value.size == 1, f"{value.name!r} must be one int32")
    return builder.reshape(value, ())


def _item_shape(declared: Value) -> Shape:
    """The shape that an `element_shape` holds, or an empty one if it leaves anything open."""
    require_type(declared, *dtypes.INDICES)
    require_rank(declared, 0, 1)
    found = known_sizes(declared)
    shape = tuple(size for size in found if size is not None and sizes.lowest(size) >= 0)
    return shape if declared.rank and len(shape) == len(found) else _OPEN_ITEMS


def _readable(builder: Builder, node: Node, declared: Value) -> Value:
    """The list, whose items have the `declared` shape if none has been written."""
    items = _list(node)
    wanted = node.output.type
    require(items.dtype == wanted, f"{items.name!r} holds {items.dtype}, and not {wanted}")
    if items.shape[1:] != _OPEN_ITEMS:
        return items
    shape = _item_shape(declared)
    message = f"nothing is written to {items.name!r} before this, so its items have no shape"
    require(shape != _OPEN_ITEMS, message)
    return filled(builder, (items.shape[0], *shape), 0, items.dtype)


def _writable(builder: Builder, node: Node, item: Value, shape: Shape) -> Value:
    """The list, whose items must have this shape, and the type of `item`."""
    items = _list(node)
    require(items.dtype == item.type, f"{items.name!r} holds {items.dtype}, and not {item.type}")
    if lists.is_unwritten(items):
        return lists.zeros_like(builder, items, ((1, *shape), item.dtype))
    message = f"an item of shape {list(shape)} does not fit those of {list(items.shape[1:])}"
    varying.same_shape(builder, items.shape[1:], shape, message)
    return items


def _resized(builder: Builder, items: Value, length: Size) -> Value:
    if not items.size:
        return filled(builder, (length, *items.shape[1:]), 0, items.dtype)
    kept = builder.slice(items, slice(sizes.least(length, items.shape[0])))
    added = sizes.greatest(length - items.shape[0], 0)
    no_margins = (0,) * (items.rank - 1)
    padded = builder.pad(kept, (0, *no_margins), (added, *no_margins))
    return builder.reshape(padded, (length, *items.shape[1:]))


@builtin("FlexTensorListReserve", inputs=2)
def reserve(builder: Builder, node: Node) -> Value:
    shape = _item_shape(node.input(0))
    length = varying.count_in(builder, node.input(1), sizes.product(shape))
    return builder.zeros((length, *shape), Attributes(node).dtype("element_dtype"))


@builtin("FlexEmptyTensorList", inputs=2)
def empty_list(builder: Builder, node: Node) -> Value:
    shape = (0, *_item_shape(node.input(0)))
    return builder.empty(shape, Attributes(node).dtype("element_dtype"))


@builtin("FlexTensorListFromTensor", inputs=2, types=ANY_NUMBER)
def from_tensor(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    require(x.rank, f"{x.name!r} must have at least one axis")
    return x


@builtin("FlexTensorListSetItem", inputs=3)
def set_item(builder: Builder, node: Node) -> Value:
    """In place, unless the list may grow."""
    index, item = _index(builder, node.input(1)), node.input(2)
    items = _writable(builder, node, item, item.shape)
    if Attributes(node).flag("resize_if_index_out_of_bounds"):
        needed = varying.count_in(builder, builder.map(lambda i: i + 1, index), item.size)
        items = _resized(builder, items, sizes.greatest(items.shape[0], needed))
    check_indices(builder, index, items.shape[0], node.input(1).name)
    return scatter_rows(builder, "set", items, 1, index, item)


@builtin("FlexTensorListScatterIntoExistingList", inputs=3)
def set_items(builder: Builder, node: Node) -> Value:
    """The list must already be long enough."""
    new, indices = node.input(1), node.input(2)
    require(new.rank, f"{new.name!r} must have at least one axis")
    require_type(indices, "int32")
    items = _writable(builder, node, new, new.shape[1:])
    check_indices(builder, indices, items.shape[0], indices.name)
    return scatter_rows(builder, "set", items, 1, indices, new)


@builtin("FlexTensorListPushBack", inputs=2)
def push_back(builder: Builder, node: Node) -> Value:
    item = node.input(1)
    items = _writable(builder, node, item, item.shape)
    return builder.concatenate([items, insert_axis(builder, item, 0)], 0)


@builtin("FlexTensorListResize", inputs=2)
def resize(builder: Builder, node: Node) -> Value:
    items = _list(node)
    length = varying.count_in(builder, node.input(1), sizes.product(items.shape[1:]))
    return _resized(builder, items, length)


@builtin("FlexTensorListGetItem", "FlexTensorListGather", inputs=3)
def get_items(builder: Builder, node: Node) -> Value:
    items, indices = _readable(builder, node, node.input(2)), node.input(1)
    require_type(indices, "int32")
    if node.name == "FlexTensorListGetItem":
        indices = _index(builder, indices)
    check_indices(builder, indices, items.shape[0], node.input(1).name)
    return builder.gather(items, indices)


@builtin("FlexTensorListLength", inputs=1)
def list_length(builder: Builder, node: Node) -> Value:
    return varying.from_size(builder, _list(node).shape[0])


@builtin("FlexTensorListStack", inputs=2)
def stack(builder: Builder, node: Node) -> Value:
    items = _readable(builder, node, node.input(1))
    expected = Attributes(node).integer("num_elements", default=-1)
    if expected == -1:
        return items
    message = f"it expects {expected} items, but the list has {items.shape[0]}"
    length = varying.same_size(builder, items.shape[0], expected, message)
    return builder.reshape(items, (length, *items.shape[1:]))


@converter("FlexTensorListConcatV2", inputs=3, outputs=2)
def concatenate(builder: Builder, node: Node) -> list[Value]:
    """All items must have one shape."""
    items = _readable(builder, node, node.input(1))
    require(items.rank > 1, "its items must have at least one axis")
    count, rows, *inner = items.shape
    lengths = builder.broadcast_to(varying.from_size(builder, rows, "int64"), (count,))
    return [builder.reshape(items, (count * rows, *inner)), lengths]
