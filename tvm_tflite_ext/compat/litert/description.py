"""What an interpreter tells of a model, from its file or from a package."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import FixedShape
from tvm_tflite_ext.model.graph import Graph, Model, Operator, Quantization, Signature, Tensor
from tvm_tflite_ext.runtime.buffers import empty_shape
from tvm_tflite_ext.runtime.manifest import Manifest, TensorInfo
from tvm_tflite_ext.runtime.origin import FileTensor

# One of LiteRT's dictionaries, whose values are of many types.
Details: TypeAlias = dict[str, Any]

_OPEN_SIZE = -1
_NON_NUMERIC_TYPES = {"string": np.bytes_, "resource": np.object_, "variant": np.object_}


class GraphDescription(NamedTuple):
    """A package knows only the inputs and outputs among its `tensors`, and no operators."""

    tensors: Mapping[int, Tensor]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: Sequence[Operator] = ()


class _ByIndex(Mapping[int, Tensor]):
    """Unlike a dictionary, it leaves the tensors that nobody asks for undecoded."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors = tensors

    def __len__(self) -> int:
        return len(self._tensors)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __getitem__(self, index: int) -> Tensor:
        if not isinstance(index, int | np.integer) or not 0 <= index < len(self):
            raise KeyError(index)
        return self._tensors[index]


class Description(NamedTuple):
    """The first of the `graphs` is the one that `invoke` runs."""

    graphs: Sequence[GraphDescription]
    signatures: Mapping[str, Signature]


def of_model(model: Model) -> Description:
    def described(graph: Graph) -> GraphDescription:
        tensors = _ByIndex(graph.tensors)
        return GraphDescription(tensors, graph.inputs, graph.outputs, graph.operators)

    signatures = {signature.key: signature for signature in model.signatures}
    return Description(list(map(described, model.graphs)), signatures)


def of_package(manifest: Manifest) -> Description:
    """Describe a package as a model with one subgraph for each signature, in their order."""
    graphs, signatures = [], {}
    for position, signature in enumerate(manifest.signatures):
        origin = manifest.origins[position]
        inputs = list(zip(origin.inputs, signature.inputs, strict=True))
        outputs = list(zip(origin.outputs, signature.outputs, strict=True))
        tensors = {each.index: _tensor(each, info, empty_shape(info)) for each, info in outputs}
        tensors |= {each.index: _tensor(each, info, info.largest_shape) for each, info in inputs}
        described = GraphDescription(
            tensors=dict(sorted(tensors.items())),
            inputs=tuple(each.index for each in origin.inputs),
            outputs=tuple(each.index for each in origin.outputs),
        )
        graphs.append(described)
        if signature.key:
            names = _aliases(inputs), _aliases(outputs)
            signatures[signature.key] = Signature(signature.key, position, *names)
    return Description(graphs, signatures)


def inner_tensors(graph: Graph | GraphDescription) -> frozenset[int]:
    """The indices of the tensors that a build can keep, besides its outputs."""
    computed = {index for operator in graph.operators for index in operator.outputs}
    numeric = (index for index in computed if graph.tensors[index].type not in dtypes.NON_NUMERIC)
    return frozenset(numeric).difference(graph.outputs)


def _aliases(tensors: Sequence[tuple[FileTensor, TensorInfo]]) -> dict[str, int]:
    return {alias: each.index for each, info in tensors for alias in info.aliases}


def _tensor(in_file: FileTensor, info: TensorInfo, shape: FixedShape) -> Tensor:
    quantization = None
    if info.scales:
        quantization = Quantization(np.array(info.scales), np.array(info.zero_points), info.axis)
    varying = {axis for axis, size in enumerate(info.shape) if not isinstance(size, int)}
    open_axes = tuple(sorted({*in_file.open_axes, *varying}))
    return Tensor(in_file.index, in_file.name, info.dtype, shape, quantization, open_axes=open_axes)


def scalar_type(tensor: Tensor) -> type:
    return _NON_NUMERIC_TYPES.get(tensor.type) or dtypes.numpy_type(tensor.type).type


def shape_signature(tensor: Tensor, shape: FixedShape) -> FixedShape:
    """LiteRT gives the current `shape` where the file leaves no size open."""
    if not tensor.open_axes:
        return shape
    sizes = enumerate(tensor.shape)
    return tuple(_OPEN_SIZE if axis in tensor.open_axes else size for axis, size in sizes)


def tensor_details(tensor: Tensor, shape: FixedShape) -> Details:
    fields = tensor.quantization
    by_slices = fields if fields and not fields.block_shape else None
    scales = np.array(by_slices.scales if by_slices else (), np.float32)
    zero_points = np.array(by_slices.zero_points if by_slices else (), np.int32)
    return {
        "name": tensor.name,
        "index": tensor.index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(shape_signature(tensor, shape), np.int32),
        "dtype": scalar_type(tensor),
        "quantization": (scales.item(), zero_points.item()) if scales.size == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": scales,
            "zero_points": zero_points,
            "quantized_dimension": by_slices.axis if by_slices else 0,
            "block_size": fields.block_size if fields else 0,
        },
        "sparsity_parameters": {},
    }


def operator_details(graph: GraphDescription, operator: Operator) -> Details:
    def types(indices: Sequence[int]) -> list[type]:
        return [scalar_type(graph.tensors[index]) for index in indices if index in graph.tensors]

    return {
        "index": operator.index,
        "op_name": operator.name,
        "inputs": np.array(operator.inputs, np.int32),
        "outputs": np.array(operator.outputs, np.int32),
        "operand_types": types(operator.inputs),
        "result_types": types(operator.outputs),
    }
