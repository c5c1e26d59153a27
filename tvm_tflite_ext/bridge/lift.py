"""A Relax function as a program."""

import functools
from dataclasses import dataclass
from typing import Any

import tvm_ffi
from tvm import ir, relax, tirx

from tvm_tflite_ext.bridge.relax_builder import static_shape
from tvm_tflite_ext.ir import serial
from tvm_tflite_ext.ir.control import Control
from tvm_tflite_ext.ir.primitives import Primitive
from tvm_tflite_ext.ir.program import Buffer, Foreign, Function, Step

_RUNTIME_CALLS = ("tirx.tvm_call_packed", "tirx.tvm_call_cpacked", "tirx.call_packed")


@dataclass(frozen=True)
class Opaque(Primitive):
    """Something that only TVM's VM can run."""

    reason: str


def marked_primitive(function: Any) -> Primitive | None:
    text = function.attrs.get(serial.ATTRIBUTE) if function.attrs else None
    return None if text is None else _loads(str(text))


_loads = functools.lru_cache(maxsize=512)(serial.loads)


def callee_of(value: Any, module: Any) -> Any:
    """The PrimFunc of a `call_tir`, or None."""
    is_kernel = (
        isinstance(value, ir.Call)
        and isinstance(value.op, ir.Op)
        and value.op.name == "relax.call_tir"
    )
    return module[value.args[0]] if is_kernel and isinstance(value.args[0], ir.GlobalVar) else None


def bindings_of(function: Any) -> list[Any]:
    return [binding for block in function.body.blocks for binding in block.bindings]


def lift(module: Any, name: str, exprs: dict[Buffer, Any]) -> Function:
    """Notes in `exprs` the Relax expression that holds each buffer."""
    function, lifter = module[name], _Lifter(module, exprs)
    inputs = [buffer for parameter in function.params for buffer in lifter.define(parameter)]
    bindings = bindings_of(function)
    # What TVM's converters emit has no name of its own, but the operator's result follows it.
    tags, tag = [], ""
    for binding in reversed(bindings):
        tag = binding.var.name.rpartition("#")[0] or tag
        tags.append(tag)
    for binding in bindings:
        lifter.add(binding, tags.pop())
    return Function(name, inputs, list(lifter.buffers(function.body.body)), lifter.steps)


def _fields(expr_type: Any) -> list[Any]:
    return (
        [part for field in expr_type.fields for part in _fields(field)]
        if isinstance(expr_type, relax.TupleType)
        else [expr_type]
    )


def _calls_runtime(function: Any) -> bool:
    names: set[str] = set()
    tvm_ffi.structural_walk(
        function.body, (ir.Call, lambda call: names.add(getattr(call.op, "name", "")))
    )
    return any(name.startswith(_RUNTIME_CALLS) for name in names)


def _has_emulated_type(function: Any) -> bool:
    """TVM rewrites these as integers only along with its own calling form. Without that, its code generator crashes."""
    return any(
        str(parameter.dtype).startswith(("bfloat", "float8", "float4"))
        for parameter in function.params
    )


class _Lifter:
    def __init__(self, module: Any, exprs: dict[Buffer, Any]) -> None:
        self._exprs = exprs
        self._module, self._known = module, dict[Any, list[Buffer]]()
        self.steps: list[Step] = []

    def define(self, variable: Any) -> list[Buffer]:
        fields = _fields(variable.ty)
        exprs = (
            [variable[i] for i in range(len(fields))]
            if isinstance(variable.ty, relax.TupleType)
            else [variable]
        )
        self._known[variable] = [
            Buffer(static_shape(field) or (), str(getattr(field, "dtype", "uint8")))
            for field in fields
        ]
        self._exprs.update(zip(self._known[variable], exprs, strict=True))
        return self._known[variable]

    def buffers(self, expr: Any) -> list[Buffer]:
        if isinstance(expr, ir.Tuple):
            return [buffer for field in expr.fields for buffer in self.buffers(field)]
        if isinstance(expr, ir.TupleGetItem):
            sizes = [len(_fields(field)) for field in expr.tuple_value.ty.fields]
            return self.buffers(expr.tuple_value)[sum(sizes[: expr.index]) :][: sizes[expr.index]]
        if isinstance(expr, ir.GenericConst) and isinstance(expr.ty, relax.TensorType):
            data = expr.value.numpy()
            constant = Buffer(data.shape, str(expr.ty.dtype), data)
            self._exprs[constant] = expr
            return [constant]
        return self._known.get(expr, [])

    def add(self, binding: Any, tag: str) -> None:
        value, variable = binding.value, binding.var
        is_static = all(static_shape(field) is not None for field in _fields(variable.ty))
        operator = (
            value.op.name if isinstance(value, ir.Call) and isinstance(value.op, ir.Op) else ""
        )
        if is_static and isinstance(binding, relax.VarBinding):
            if isinstance(value, ir.Var | ir.Tuple | ir.TupleGetItem | ir.GenericConst):
                self._known[variable] = self.buffers(value)
                return
            if operator == "relax.reshape" and static_shape(value.args[0].ty) is not None:
                self._known[variable] = self.buffers(value.args[0])
                return
            if step := self._static_step(value):
                step.results, step.sources = self.define(variable), (tag,)
                self.steps.append(step)
                return
        operands = [
            buffer for free in relax.analysis.free_vars(value) for buffer in self.buffers(free)
        ]
        reason = "a shape that is known only at run time" if not is_static else "TVM's runtime"
        self.steps.append(Step(Opaque(reason), operands, self.define(variable), (tag,)))

    def _static_step(self, value: Any) -> Step | None:
        if (function := callee_of(value, self._module)) is not None:
            operands = self.buffers(value.args[1])
            if primitive := marked_primitive(function):
                return Step(primitive, operands[: int(function.attrs[serial.OPERANDS])], [])
            is_static = all(static_shape(field) is not None for field in _fields(value.args[1].ty))
            is_whole = is_static and len(function.params) == len(operands) + len(_fields(value.ty))
            stands_alone = (
                is_whole and not _calls_runtime(function) and not _has_emulated_type(function)
            )
            return Step(Foreign(value.args[0].name_hint), operands, []) if stands_alone else None
        if isinstance(value, ir.Call) and isinstance(value.op, ir.GlobalVar):
            control = (
                None
                if isinstance(self._module[value.op], tirx.PrimFunc)
                else marked_primitive(self._module[value.op])
            )
            if isinstance(control, Control):
                bodies = [lift(self._module, name, self._exprs) for name in control.functions]
                return Step(control, self.buffers(relax.Tuple(value.args)), [], bodies=bodies)
        return None
