"""When an entry of TVM's Relax table may convert an operator that ours declined.

The lists come from an audit of TVM 0.27's converters, and need another when TVM changes.
"""

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.bridge.views import GraphView
from tvm_tflite_ext.convert import registry
from tvm_tflite_ext.model.graph import OMITTED, Operator, Tensor

# These compute even where their input and output share their quantization.
_AVERAGING = ("AVERAGE_POOL_2D", "MEAN", "SUM", "RESIZE_BILINEAR", "ADD", "SUB", "MUL", "DIV")


def is_right(operator: Operator, view: GraphView) -> bool:
    name, indices = operator.name, (*operator.inputs, *operator.outputs)
    tensors = [view.graph.tensors[index] for index in indices if index != OMITTED]
    quantizations = _distinct_quantizations(tensors)
    # TVM rescales in float, which does not give LiteRT's numbers.
    rescales = quantizations > 1 or (quantizations == 1 and name in _AVERAGING)
    # Many of its entries build on the file's sizes, or read outside a tensor that turns out small.
    has_varying_size = not all(view.values[i].is_fixed for i in operator.inputs if i in view.values)
    return not (rescales or has_varying_size or _has_another_kind(operator, view))


def _distinct_quantizations(tensors: list[Tensor]) -> int:
    found = set()
    for tensor in tensors:
        fields = tensor.quantization
        if fields is not None and tensor.type in dtypes.QUANTIZED:
            found.add((fields.scales.tobytes(), fields.zero_points.tobytes()))
    return len(found)


def _kind(dtype: str) -> str:
    if dtypes.is_float(dtype):
        return "float"
    return "int" if "int" in dtype else dtype


def _has_another_kind(operator: Operator, view: GraphView) -> bool:
    """TVM takes bools for arithmetic and floats for logic, then fails with no operator's name."""
    ours = registry.find(operator)
    if ours is None or not ours.types:
        return False
    typed_input = view.graph.tensors[operator.inputs[ours.typed_input]]
    return _kind(typed_input.type) not in map(_kind, ours.types)
