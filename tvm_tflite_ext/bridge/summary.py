"""What an import learned about a model's tensors."""

import math

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.bridge.views import ModelView
from tvm_tflite_ext.runtime.manifest import TensorInfo


def tensor_infos(view: ModelView, is_input: bool) -> tuple[TensorInfo, ...]:
    """Computed shapes and types where the import got that far, and the declared ones elsewhere."""
    graph, infos = view.entry.graph, []
    for position, index in enumerate(graph.inputs if is_input else graph.outputs):
        tensor, value = graph.tensors[index], view.main.values.get(index)
        shape = (
            view.entry.input_shapes[position]
            if is_input
            else value.file_shape
            if value
            else tensor.shape
        )
        dtype, fields = value.type if value else tensor.type, tensor.quantization
        is_quantized = (
            fields
            and dtype in (*dtypes.INTEGERS, *dtypes.SUB_BYTE_BITS)
            and np.all(np.isfinite(fields.scales) & (fields.scales > 0))
        )
        quantization = (
            (
                tuple(fields.scales.ravel().tolist()),
                tuple(fields.zero_points.ravel().tolist()),
                fields.axis,
            )
            if fields and is_quantized
            else ()
        )
        shape = (-1,) * max(len(tensor.shape), 1) if index in view.main.dynamic else shape
        infos.append(
            TensorInfo(
                view.main.names[index],
                shape,
                dtype,
                tuple(view.entry.aliases(index, is_input)),
                *quantization,
            )
        )
    return tuple(infos)


def live_tensor_bytes(view: ModelView) -> int:
    """The most bytes of the file's computed tensors, inputs and outputs included, that any one operator keeps alive."""
    graph = view.entry.graph
    steps = len(graph.operators)
    first = {
        **dict.fromkeys(graph.inputs, 0),
        **{i: op.index for op in graph.operators for i in op.outputs},
    }
    last = {
        **first,
        **{i: op.index for op in graph.operators for i in op.inputs},
        **dict.fromkeys(graph.outputs, steps),
    }
    changes = np.zeros(steps + 2, np.int64)
    for index, start in first.items():
        value = view.main.values.get(index)
        if value and value.data is None and value.dtype not in dtypes.NON_NUMERIC:
            size = math.prod(value.shape) * dtypes.item_size(value.dtype)
            changes[start] += size
            changes[last[index] + 1] -= size
    return int(changes.cumsum().max())
