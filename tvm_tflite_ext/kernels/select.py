"""Which kernel runs a step."""

from collections.abc import Callable
from typing import Any

from tvm_tflite_ext.ir import primitives
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.copies import copy
from tvm_tflite_ext.kernels.families import movement, ranking, reduction
from tvm_tflite_ext.kernels.families.convolution import convolution
from tvm_tflite_ext.kernels.families.depthwise import depthwise
from tvm_tflite_ext.kernels.families.elementwise import elementwise
from tvm_tflite_ext.kernels.families.matmul import matmul
from tvm_tflite_ext.kernels.families.plain import plain_filter, plain_matmul
from tvm_tflite_ext.kernels.families.winograd import suits_winograd, winograd
from tvm_tflite_ext.kernels.isa import SCALAR
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language.code import Code, Kernel

_TILED_TYPES = ("float32", "int8", "uint8")
# A depthwise kernel unrolls a row of its window, and the tiles that touch the padding.
_WIDEST_DEPTHWISE = 64
_UNLIMITED = 1 << 30


def _copy(code: Code, isa: Isa, step: Step, _: Any) -> None:
    copy(
        code,
        isa,
        (code.argument(step.results[0]), 0),
        (code.argument(step.operands[0]), 0),
        step.results[0].size,
    )


_KERNELS: dict[type, Callable[[Code, Isa, Step, Any], None]] = {
    primitives.Map: elementwise,
    primitives.Reduce: reduction.reduce,
    primitives.Pool: reduction.pool,
    primitives.Concatenate: movement.concatenate,
    primitives.Pad: movement.pad,
    primitives.Gather: movement.gather,
    primitives.Scatter: movement.scatter,
    primitives.TopK: lambda code, _, step, primitive: ranking.top_k(code, step, primitive),
    primitives.Suppress: lambda code, _, step, primitive: ranking.suppress(code, step, primitive),
    primitives.ReadState: _copy,
    primitives.WriteState: _copy,
}


def build(step: Step, isa: Isa, room: int = _UNLIMITED) -> Kernel:
    """`room` is how many bytes of scratch memory the kernel should stay within, if it can."""
    code, primitive = Code(), step.primitive
    if isinstance(primitive, primitives.Filter):
        _filter(code, isa, step, primitive, room)
    elif not isinstance(primitive, primitives.MatMul):
        _KERNELS[type(primitive)](code, isa, step, primitive)
    elif isa != SCALAR and step.operands[0].dtype in _TILED_TYPES:
        matmul(code, isa, step, primitive)
    else:
        plain_matmul(code, step, primitive)
    return code.finish()


def _filter(code: Code, isa: Isa, step: Step, layer: primitives.Filter, room: int) -> None:
    is_tiled = step.operands[0].dtype in _TILED_TYPES and all(
        operand.data is not None for operand in step.operands[1:]
    )
    row = layer.y if layer.x == primitives.Sweep(1, 1) else layer.x
    if is_tiled and isinstance(layer, primitives.Convolution):
        (winograd if suits_winograd(isa, step, layer) else convolution)(
            code, isa, step, layer, room
        )
    elif (
        is_tiled
        and isinstance(layer, primitives.Depthwise)
        and max(row.taps, row.before, row.span(row.output) - row.before - row.size)
        <= _WIDEST_DEPTHWISE
    ):
        depthwise(code, isa, step, layer)
    else:
        plain_filter(code, step, layer)
