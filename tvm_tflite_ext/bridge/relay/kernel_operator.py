"""The one operator that we add to Relay. It carries a primitive that Relay's own cannot say.

It stays registered, since a module is built after its import.
"""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tvm
from tvm import relay, te

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.bridge import serial
from tvm_tflite_ext.bridge.tvm_types import Expr
from tvm_tflite_ext.ir.primitives import Primitive
from tvm_tflite_ext.ir.program import Buffer, Step

NAME = "tflite_ext.kernel"


class Kernels(NamedTuple):
    """The functions of `kernels/portable/relay.py`."""

    tables_of: Callable[[Primitive, Sequence[Buffer], Buffer], list[Array]]
    extern: Callable[[Step, Sequence[Any], str], Any]


def call(kernels: Kernels, step: Step, arguments: Sequence[Expr], label: str) -> Expr:
    """The `arguments` are the step's operands and then its tables. All tensors are flat."""
    _register(kernels)
    buffers = [(buffer.size, buffer.dtype) for buffer in (*step.operands, *step.results)]
    fields = {"primitive": serial.dumps(step.primitive), "buffers": json.dumps(buffers)}
    attributes = tvm.ir.make_node("DictAttrs", label=label, **fields)
    return relay.Call(relay.op.get(NAME), [relay.Tuple(list(arguments))], attributes)


def _step(attributes: Any) -> Step:
    *operands, result = (
        Buffer((size,), dtype) for size, dtype in json.loads(attributes["buffers"])
    )
    return Step(serial.loads(attributes["primitive"]), operands, [result])


def _result_type(argument_types: object, attributes: Any) -> object:
    (result,) = _step(attributes).results
    return relay.TensorType(result.shape, "uint8" if result.dtype == "bool" else result.dtype)


@functools.cache
def _register(kernels: Kernels) -> None:
    def compute(attributes: Any, inputs: Sequence[Any], result_type: object) -> list[Any]:
        return [kernels.extern(_step(attributes), list(inputs), attributes["label"])]

    def schedule(attributes: object, outputs: Sequence[Any], target: object) -> object:
        return te.create_schedule([output.op for output in outputs])

    @tvm.target.override_native_generic_func("tflite_ext_kernel_strategy")
    def strategy(attributes: object, inputs: object, result_type: object, target: object) -> object:
        chosen = relay.op.OpStrategy()
        chosen.add_implementation(compute, schedule, name=NAME)
        return chosen

    relay.op.op.register(NAME)
    operator = relay.op.get(NAME)
    operator.set_num_inputs(1)
    operator.set_attrs_type_key("DictAttrs")
    operator.add_type_rel(NAME, _result_type)
    relay.op.op.register_stateful(NAME, False)
    relay.op.op.register_pattern(NAME, relay.op.OpPattern.OPAQUE)
    relay.op.op.register_strategy(NAME, strategy)
