"""A whole module as a function of a program, for the static executor."""

import itertools
from typing import NamedTuple

import tvm
import tvm_ffi
from tvm import ir, relax

from tvm_tflite_ext.bridge.relax import exprs
from tvm_tflite_ext.bridge.relax.lowering import (
    Lowered,
    Lowering,
    NotLoweredError,
    new_buffer,
    standard_operators,
)
from tvm_tflite_ext.bridge.tvm_types import Blocks, Expr, Module
from tvm_tflite_ext.bridge.tvm_types import Function as TvmFunction
from tvm_tflite_ext.convert.function_builder import buffer_of
from tvm_tflite_ext.ir.control import Control
from tvm_tflite_ext.ir.primitives import Primitive
from tvm_tflite_ext.ir.program import Foreign, Function, State, Step

_RUNTIME_CALLS = ("tirx.tvm_call_packed", "tirx.tvm_call_cpacked", "tirx.call_packed")
# TVM rewrites these as integers only along with its own calling form. Without that, it crashes.
_EMULATED_TYPES = ("bfloat", "float8", "float4")


class NeedsVmError(Exception):
    """The operator with this tag needs something that only TVM's VM has."""

    def __init__(self, tag: str, need: str) -> None:
        super().__init__(tag, need)
        self.tag = tag
        self.need = need


class LoweredModule(NamedTuple):
    main: Function
    # The PrimFuncs that its `Foreign` steps name.
    foreign: dict[str, TvmFunction]


def lower_module(module: Module, states: list[State], prefix: str = "") -> LoweredModule:
    """`module` and `states` are what `expose_states` gave. Raises NeedsVmError.

    `prefix` keeps the names of its foreign kernels apart from another module's.
    """
    try:
        lowered = _lower_main(module, states, prefix)
        if not lowered.foreign:
            return lowered
    except NeedsVmError:
        pass
    # What we do not know, TVM turns into kernels of its own, and fuses those.
    passes = relax.transform
    module = _run(module, _legalize_unknown(module), passes.DeadCodeElimination())
    # Fusion would lose the name of an operator that needs the VM.
    _lower_main(module, states, prefix)
    fusion = passes.AnnotateTIROpPattern(), passes.FuseOps(), passes.FuseTIR()
    return _lower_main(_run(module, *fusion, passes.DeadCodeElimination()), states, prefix)


def _run(module: Module, *passes: object) -> Module:
    return tvm.transform.Sequential(list(passes))(module)


def _legalize_unknown(module: Module) -> object:
    def unless_lowered(blocks: Blocks, call: Expr) -> Expr:
        try:
            Lowering(module).call(call)
        except NotLoweredError:
            return call.op.get_attr("FLegalize")(blocks, call)
        return call

    names = [f"relax.{name}" for name in standard_operators()]
    return relax.transform.LegalizeOps(dict.fromkeys(names, unless_lowered))


def _lower_main(module: Module, states: list[State], prefix: str) -> LoweredModule:
    functions = _Functions(module, prefix)
    main = functions.lower("main")
    for state in reversed(states):
        main.state_reads[state.key] = main.inputs.pop()
        main.state_writes[state.key] = main.outputs.pop()
    return LoweredModule(main, functions.foreign)


class _Functions:
    """The functions of one module."""

    def __init__(self, module: Module, prefix: str) -> None:
        self.module = module
        self.prefix = prefix
        self.foreign: dict[str, TvmFunction] = {}
        self._bodies: dict[Control, list[Function]] = {}

    def bodies(self, control: Control) -> list[Function]:
        if control not in self._bodies:
            self._bodies[control] = [self.lower(name) for name in control.functions]
        return self._bodies[control]

    def lower(self, name: str) -> Function:
        function, lowering = self.module[name], _FunctionLowering(self)
        lowering.tensors(*function.params)
        bindings = exprs.bindings_of(function)
        for binding, tag in zip(bindings, exprs.tags_of(bindings), strict=True):
            try:
                lowering.add(binding, tag)
            except NotLoweredError:
                if exprs.is_static(binding.var.ty):
                    raise NeedsVmError(tag, "TVM's runtime") from None
                raise NeedsVmError(tag, "a shape that is known only at run time") from None
        outputs = list(map(buffer_of, lowering.tensors(function.body.body)))
        return Function(name, list(lowering.inputs.values()), outputs, lowering.builder.steps)


class _FunctionLowering(Lowering):
    """Also takes control flow, and the kernels of others."""

    def __init__(self, functions: _Functions) -> None:
        super().__init__(functions.module)
        self._functions = functions

    def call(self, call: Expr) -> Lowered:
        if isinstance(call.op, ir.GlobalVar):
            control = exprs.marked_primitive(self.module[call.op])
            if not isinstance(control, Control):
                raise NotLoweredError
            return self._step(control, call, list(call.args), self._functions.bodies(control))

        kernel = exprs.called_kernel(call, self.module)
        if kernel is None or exprs.marked_primitive(kernel) is not None:
            return super().call(call)
        if not _stands_alone(kernel, call):
            raise NotLoweredError
        name = self._functions.prefix + call.args[0].name_hint
        self._functions.foreign[name] = kernel
        return self._step(Foreign(name), call, [call.args[1]], [])

    def _step(
        self, primitive: Primitive, call: Expr, arguments: list[Expr], bodies: list[Function]
    ) -> Lowered:
        operands = list(map(buffer_of, self.tensors(*arguments)))
        results = list(map(new_buffer, exprs.tensor_types(call.ty)))
        sources = self.builder.sources
        self.builder.steps.append(Step(primitive, operands, results, sources, bodies=list(bodies)))
        values = tuple(map(self.builder.value_of, results))
        return values if isinstance(call.ty, relax.TupleType) else values[0]


def _stands_alone(kernel: TvmFunction, call: Expr) -> bool:
    """Whether a PrimFunc takes nothing but the call's tensors, and needs no runtime."""
    tensors = itertools.chain(exprs.tensor_types(call.args[1].ty), exprs.tensor_types(call.ty))
    if len(kernel.params) != len(list(tensors)):
        return False
    if any(str(parameter.dtype).startswith(_EMULATED_TYPES) for parameter in kernel.params):
        return False
    called: set[str] = set()
    note_call = (ir.Call, lambda inner: called.add(getattr(inner.op, "name", "")))
    tvm_ffi.structural_walk(kernel.body, note_call)
    return not any(name.startswith(_RUNTIME_CALLS) for name in called)
