"""What an import learned about a model's tensors."""

import dataclasses

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import capacity, product
from tvm_tflite_ext.bridge.views import ModelView
from tvm_tflite_ext.model.graph import Graph
from tvm_tflite_ext.runtime.manifest import TensorInfo

_SCALED_TYPES = (*dtypes.INTEGERS, *dtypes.SUB_BYTE_BITS)
_RUN_TIME_SIZE = -1


def input_infos(view: ModelView) -> tuple[TensorInfo, ...]:
    inputs = zip(view.entry.graph.inputs, view.entry.input_shapes, strict=True)
    return tuple(_info(view, index, shape, is_input=True) for index, shape in inputs)


def output_infos(view: ModelView) -> tuple[TensorInfo, ...]:
    """Computed shapes and types where the import got that far, and the declared ones elsewhere."""
    outputs = view.entry.graph.outputs
    return tuple(_info(view, index, _shape(view, index), is_input=False) for index in outputs)


def _shape(view: ModelView, index: int) -> Shape:
    declared = view.entry.graph.tensors[index].shape
    if index in view.main.shapeless:
        return (_RUN_TIME_SIZE,) * max(len(declared), 1)
    value = view.main.values.get(index)
    return value.file_shape if value else declared


def _info(view: ModelView, index: int, shape: Shape, is_input: bool) -> TensorInfo:
    tensor = view.entry.graph.tensors[index]
    value = view.main.values.get(index)
    dtype = value.type if value else tensor.type
    aliases = tuple(view.entry.aliases(index, is_input))
    info = TensorInfo(view.main.names[index], shape, dtype, aliases)

    fields = tensor.quantization
    if not fields or dtype not in _SCALED_TYPES:
        return info
    has_usable_scales = np.all(np.isfinite(fields.scales) & (fields.scales > 0))
    if not has_usable_scales:
        return info
    scales = tuple(fields.scales.ravel().tolist())
    zero_points = tuple(fields.zero_points.ravel().tolist())
    return dataclasses.replace(info, scales=scales, zero_points=zero_points, axis=fields.axis)


def live_tensor_bytes(view: ModelView) -> int:
    """The most bytes of the file's tensors, constants aside, that are alive at any one operator."""
    graph = view.entry.graph
    changes = np.zeros(len(graph.operators) + 2, np.int64)
    for index, lifetime in _lifetimes(graph).items():
        value = view.main.values.get(index)
        if value and value.data is None and value.dtype not in dtypes.NON_NUMERIC:
            size = capacity(product(value.shape)) * dtypes.item_size(value.dtype)
            changes[lifetime.start] += size
            changes[lifetime.stop] -= size
    return int(changes.cumsum().max())


def _lifetimes(graph: Graph) -> dict[int, range]:
    """For each input and computed tensor, the operators from its writer to its last reader."""
    first = dict.fromkeys(graph.inputs, 0)
    for operator in graph.operators:
        first.update(dict.fromkeys(operator.outputs, operator.index))
    last = dict(first)
    for operator in graph.operators:
        last.update(dict.fromkeys(operator.inputs, operator.index))
    last.update(dict.fromkeys(graph.outputs, len(graph.operators)))
    return {index: range(start, last[index] + 1) for index, start in first.items()}
