"""What an import learned about a model's tensors."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import capacity, product
from tvm_tflite_ext.bridge.carry import carried_key
from tvm_tflite_ext.bridge.views import ModelView
from tvm_tflite_ext.ir.primitives import STATUS
from tvm_tflite_ext.ir.program import State
from tvm_tflite_ext.model.entry import unique_names
from tvm_tflite_ext.model.graph import Graph, Tensor
from tvm_tflite_ext.model.variables import usage_of, variable_tensor_key
from tvm_tflite_ext.runtime.manifest import SignatureInfo, TensorInfo

_SCALED_TYPES = (*dtypes.INTEGERS, *dtypes.SUB_BYTE_BITS)
_RUN_TIME_SIZE = -1


def signature_info(view: ModelView) -> SignatureInfo:
    """Computed shapes and types where the import got that far, and the declared ones elsewhere."""
    graph = view.entry.graph
    shapes = zip(graph.inputs, view.entry.input_shapes, strict=True)
    inputs = [_info(view, index, shape, is_input=True) for index, shape in shapes]
    outputs = [_info(view, index, _shape(view, index), is_input=False) for index in graph.outputs]
    return SignatureInfo(view.entry.key, tuple(inputs), tuple(outputs))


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
    open_axes = tensor.open_axes if is_input and len(shape) == len(tensor.shape) else ()
    info = TensorInfo(view.main.names[index], shape, dtype, aliases, open_axes=open_axes)
    return _quantized_like(info, tensor)


def _quantized_like(info: TensorInfo, tensor: Tensor | None) -> TensorInfo:
    fields = tensor.quantization if tensor else None
    if not fields or info.dtype not in _SCALED_TYPES:
        return info
    has_usable_scales = np.all(np.isfinite(fields.scales) & (fields.scales > 0))
    if not has_usable_scales:
        return info
    scales = tuple(fields.scales.ravel().tolist())
    zero_points = tuple(fields.zero_points.ravel().tolist())
    return dataclasses.replace(info, scales=scales, zero_points=zero_points, axis=fields.axis)


def state_infos(
    views: Sequence[ModelView], carried: Sequence[TensorInfo], own: Sequence[State]
) -> dict[str, TensorInfo]:
    """Describe the carried states and then the model's `own`, each under a distinct name."""
    infos = {carried_key(info.name): info for info in carried}
    origins = _state_origins(views)
    for state in own:
        if state.key != STATUS:
            name, holder = origins.get(state.key, _Origin(state.key, None))
            info = TensorInfo(name, state.initial.shape, state.initial.dtype.name)
            infos[state.key] = _quantized_like(info, holder)
    names = unique_names([info.name for info in infos.values()], first=())
    named = zip(infos.items(), names, strict=True)
    return {key: dataclasses.replace(info, name=name) for (key, info), name in named}


class _Origin(NamedTuple):
    """What the file calls a state, and a tensor that holds its value."""

    name: str
    holder: Tensor | None


def _state_origins(views: Sequence[ModelView]) -> dict[str, _Origin]:
    model = views[0].entry.model
    origins = {}
    for graph in model.graphs:
        for tensor in (tensor for tensor in graph.tensors if tensor.is_variable):
            origins[variable_tensor_key(graph, tensor.index)] = _Origin(tensor.name, tensor)
    for view in views:
        for variable, holder in usage_of(model, view.entry.graph).named.items():
            if holder or variable.key not in origins:
                origins[variable.key] = _Origin(variable.name, holder)
    return origins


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
    """Map each input and computed tensor to the operators from its writer to its last reader."""
    first = dict.fromkeys(graph.inputs, 0)
    for position, operator in enumerate(graph.operators):
        first.update(dict.fromkeys(operator.outputs, position))
    last = dict(first)
    for position, operator in enumerate(graph.operators):
        last.update(dict.fromkeys(operator.inputs, position))
    last.update(dict.fromkeys(graph.outputs, len(graph.operators)))
    return {index: range(start, last[index] + 1) for index, start in first.items()}
