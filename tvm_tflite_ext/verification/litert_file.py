"""What LiteRT makes of a file: which of its kernels can run it, and what must be mended first.

The file is read with LiteRT's own schema, since these are facts about LiteRT.
"""

from collections.abc import Iterator
from typing import NamedTuple

import flatbuffers
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType

from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.model import circle
from tvm_tflite_ext.model.entry import Entry
from tvm_tflite_ext.model.graph import Model

REFERENCE = OpResolverType.BUILTIN_REF
OPTIMIZED = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
XNNPACK = OpResolverType.AUTO

_SCHEMA_VERSION = 3
_IDENTIFIER = slice(4, 8)
_QUANTIZED_DIMENSION = 16  # The field's offset in its table's vtable.


class _Blocks(NamedTuple):
    """Blockwise weights that have a `block_size` but no `block_shape`."""

    has_zero_points: bool
    has_float16_scales: bool


def reference_resolvers(entry: Entry) -> list[OpResolverType]:
    """The sets of kernels that may count as the reference. The first that loads the model does.

    The reference kernels lack some custom operators, and blockwise weights without a block_shape.
    They do have weights with a block_shape or a quant_spec.
    """
    blocks = list(_blocks_without_shape(entry.model.content))
    operators = (operator for graph in entry.model.graphs for operator in graph.operators)
    if not blocks and not any(operator.is_custom for operator in operators):
        return [REFERENCE]
    # XNNPACK loads these too, but drops zero points and takes any scale for a float16.
    if any(block.has_zero_points or not block.has_float16_scales for block in blocks):
        return [REFERENCE, OPTIMIZED]
    return [REFERENCE, OPTIMIZED, XNNPACK]


def _blocks_without_shape(content: bytes) -> Iterator[_Blocks]:
    for graph, tensor in _tensors(content):
        details = _blockwise_details(tensor)
        if details and not details.BlockShapeLength():
            scale_type = graph.Tensors(details.Scales()).Type()
            yield _Blocks(details.ZeroPoints() >= 0, scale_type == schema.TensorType.FLOAT16)


def _tensors(content: bytes) -> Iterator[tuple[schema.SubGraph, schema.Tensor]]:
    model = schema.Model.GetRootAs(content)
    for graph in map(model.Subgraphs, range(model.SubgraphsLength())):
        for tensor in map(graph.Tensors, range(graph.TensorsLength())):
            yield graph, tensor


def _blockwise_details(tensor: schema.Tensor) -> schema.BlockwiseQuantization | None:
    quantization = tensor.Quantization()
    blockwise = schema.QuantizationDetails.BlockwiseQuantization
    if not quantization or quantization.DetailsType() != blockwise:
        return None
    table = quantization.Details()
    if table is None:
        return None
    details = schema.BlockwiseQuantization()
    details.Init(table.Bytes, table.Pos)
    return details


def check_has_reference(model: Model) -> None:
    """LiteRT can stand in for a Circle file only where that keeps to what TFLite has."""
    if not circle.is_circle(model.content):
        return
    added = set()
    for graph in model.graphs:
        builtins = {operator.name for operator in graph.operators if not operator.is_custom}
        added |= builtins.intersection(circle.OPERATOR_NAMES.values())
        for tensor in graph.tensors:
            if tensor.type in circle.TYPE_NAMES.values():
                added.add(f"{tensor.type} tensors")
            if tensor.quantization and tensor.quantization.block_shape:
                added.add("blockwise weights")
    if added:
        raise UnsupportedModelError(
            "there is no reference to compare this Circle model with, since LiteRT cannot run "
            f"Circle's {' or '.join(sorted(added))}. It can still be compiled and run"
        )


def _circle_as_tflite(content: bytes) -> bytes:
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    model.version = _SCHEMA_VERSION
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def mended(entry: Entry) -> bytes:
    """The file without two habits of old converters that today's LiteRT refuses."""
    original = entry.model.content
    if circle.is_circle(original):
        original = _circle_as_tflite(original)
    content = bytearray(original)

    root_offset = int.from_bytes(content[: _IDENTIFIER.start], "little")
    if root_offset >= _IDENTIFIER.stop and not any(content[_IDENTIFIER]):
        content[_IDENTIFIER] = b"TFL3"

    # A bias was given the quantized axis of its weights.
    for _, tensor in _tensors(original):
        quantization = tensor.Quantization()
        if tensor.ShapeLength() == 1 and quantization and quantization.QuantizedDimension():
            table = quantization._tab
            position = table.Pos + table.Offset(_QUANTIZED_DIMENSION)
            content[position : position + 4] = bytes(4)
    return bytes(content)
