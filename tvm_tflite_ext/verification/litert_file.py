"""What LiteRT makes of a file: which of its kernels can run it, and what must be mended first.

The file is read with LiteRT's own schema, since these are facts about LiteRT.
"""

import mmap
from collections.abc import Iterator, Mapping
from typing import BinaryIO, NamedTuple

import flatbuffers
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType

from tvm_tflite_ext.base.arithmetic import aligned
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.model import circle
from tvm_tflite_ext.model.entry import Entry
from tvm_tflite_ext.model.graph import OMITTED, Graph, Model, Operator, reachable_graphs

REFERENCE = OpResolverType.BUILTIN_REF
OPTIMIZED = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
XNNPACK = OpResolverType.AUTO

_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL")
_SCHEMA_VERSION = 3
_FLATBUFFER_LIMIT = 1 << 31
_IDENTIFIER = slice(4, 8)
_QUANTIZED_DIMENSION = 16  # The field's offset in its table's vtable.


class _Blocks(NamedTuple):
    """Blockwise weights that have a `block_size` but no `block_shape`."""

    has_zero_points: bool
    has_float16_scales: bool


def reference_resolvers(entry: Entry) -> list[OpResolverType]:
    """The sets of kernels that may count as the reference. The first that loads the model does.

    The reference kernels lack some custom operators, float16 layers, and blockwise weights without
    a block_shape. They do have weights with a block_shape or a quant_spec.
    """
    blocks = list(_blocks_without_shape(entry.model.content))
    operators = [(graph, operator) for graph in entry.model.graphs for operator in graph.operators]
    if any(_is_misjudged_attention(*each) for each in operators):
        return [XNNPACK]
    has_customs = any(operator.is_custom for _, operator in operators)
    if not blocks and not has_customs and not has_float16_layers(entry.model):
        return [REFERENCE]
    # XNNPACK loads these too, but drops zero points and takes any scale for a float16.
    if any(block.has_zero_points or not block.has_float16_scales for block in blocks):
        return [REFERENCE, OPTIMIZED]
    return [REFERENCE, OPTIMIZED, XNNPACK]


def has_float16_layers(model: Model) -> bool:
    """Only XNNPACK runs them, and where it rounds depends on the CPU."""
    return any(
        operator.name in _LAYERS and _operand_types(graph, operator)[:2] == ["float16", "float16"]
        for graph in model.graphs
        for operator in graph.operators
    )


def _operand_types(graph: Graph, operator: Operator) -> list[str]:
    return [graph.tensors[index].type for index in operator.inputs if index != OMITTED]


def _is_misjudged_attention(graph: Graph, operator: Operator) -> bool:
    """Its reference kernel ignores a cap, and mixes up several queries on several heads of keys."""
    if operator.name != "odml.scaled_dot_product_attention" or len(operator.inputs) < 2:
        return False
    queries, keys = (graph.tensors[index] for index in operator.inputs[:2])
    has_one_query = queries.shape[1:2] == (1,) and 1 not in queries.open_axes
    has_one_head = keys.shape[2:3] == (1,)
    return b"logit_cap" in operator.custom_options or not (has_one_query or has_one_head)


def _blocks_without_shape(content: Content) -> Iterator[_Blocks]:
    for graph, tensor in _tensors(content):
        details = _blockwise_details(tensor)
        if details and not details.BlockShapeLength():
            scale_type = graph.Tensors(details.Scales()).Type()
            yield _Blocks(details.ZeroPoints() >= 0, scale_type == schema.TensorType.FLOAT16)


def _tensors(content: Content | mmap.mmap) -> Iterator[tuple[schema.SubGraph, schema.Tensor]]:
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


def check_has_reference(entry: Entry) -> None:
    _check_circle(entry.model)
    lacking = set()
    for graph in reachable_graphs(entry.model, [entry.graph.index]):
        for operator in graph.operators:
            if operator.name.startswith("Flex"):
                lacking.add(operator.name)
            elif operator.name == "SQUARED_DIFFERENCE" and "int16" in _operand_types(
                graph, operator
            ):
                lacking.add("an int16 SQUARED_DIFFERENCE")
    if lacking:
        raise UnsupportedModelError(
            "there is no reference to compare this model with, since LiteRT cannot run "
            f"{' or '.join(sorted(lacking))}. Use `compile` and `run`, and compare the results "
            "with those of the model that it was converted from"
        )


def _check_circle(model: Model) -> None:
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


def write_for_litert(model: Model, file: BinaryIO) -> None:
    """Write the model in a form that LiteRT's Interpreter takes, to an empty file."""
    if circle.is_circle(model.content) or model.weight_files:
        _write_as_one_tflite(model, file)
    else:
        file.write(model.content)
    file.flush()
    with mmap.mmap(file.fileno(), 0) as content:
        _mend(content)


def _write_as_one_tflite(model: Model, file: BinaryIO) -> None:
    """Write a new flatbuffer, and behind it the original and the files of weights."""
    tables = schema.ModelT.InitFromPackedBuf(model.content, 0)
    tables.version = _SCHEMA_VERSION
    for buffer in tables.buffers or ():
        if buffer.offset > 1:
            buffer.offset += _FLATBUFFER_LIMIT
    # The gap before this is a hole in the file, which takes no room.
    file.seek(_FLATBUFFER_LIMIT)
    file.write(model.content)
    starts = {}
    for name, content in model.weight_files.items():
        starts[name] = file.seek(aligned(file.tell()))
        file.write(content)
    if starts:
        _replace_external_buffers(tables, starts)
    builder = flatbuffers.Builder()
    builder.Finish(tables.Pack(builder), b"TFL3")
    file.seek(0)
    file.write(builder.Output())


def _replace_external_buffers(tables: schema.ModelT, starts: Mapping[str, int]) -> None:
    """`starts` tells where each weight file now lies in the model's own."""
    externals = {external.id: external for external in tables.externalBuffers}
    for graph in tables.subgraphs:
        for tensor in graph.tensors:
            if not tensor.externalBuffer:
                continue
            external = externals[tensor.externalBuffer]
            name = tables.externalBufferGroups[external.group].name.decode(errors="replace")
            buffer = schema.BufferT()
            buffer.offset, buffer.size = starts[name] + external.offset, external.length
            tensor.buffer, tensor.externalBuffer = len(tables.buffers), 0
            tables.buffers.append(buffer)
    tables.externalBuffers = tables.externalBufferGroups = None


def _mend(content: mmap.mmap) -> None:
    """Undo two habits of old converters that today's LiteRT refuses."""
    root_offset = int.from_bytes(content[: _IDENTIFIER.start], "little")
    if root_offset >= _IDENTIFIER.stop and not any(content[_IDENTIFIER]):
        content[_IDENTIFIER] = b"TFL3"

    # A bias was given the quantized axis of its weights.
    for _, tensor in _tensors(content):
        quantization = tensor.Quantization()
        if tensor.ShapeLength() == 1 and quantization and quantization.QuantizedDimension():
            table = quantization._tab
            position = table.Pos + table.Offset(_QUANTIZED_DIMENSION)
            content[position : position + 4] = bytes(4)
