"""Our kernels inside a module for TVM's VM: each run of bindings that we can lower is one call.

Where sizes vary, the VM must allocate each tensor at its actual size, so each step is a call.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import tvm
from tvm import relax

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import Symbol, are_fixed, size_of
from tvm_tflite_ext.bridge.relax import exprs, symbols
from tvm_tflite_ext.bridge.relax.lowering import Lowered, Lowering, NotLoweredError
from tvm_tflite_ext.bridge.tvm_types import Binding, Blocks, Expr, Module, Variable
from tvm_tflite_ext.bridge.tvm_types import Function as TvmFunction
from tvm_tflite_ext.convert.standard.table import tensors_in
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.primitives import Expect
from tvm_tflite_ext.ir.program import Buffer, Function, Step


class Compiler(NamedTuple):
    optimize: Callable[[Function], Function]
    # Gives a PrimFunc, and the constants and then the symbols that it takes after the inputs.
    compile: Callable[[Function], tuple[TvmFunction, list[Array], list[Symbol]]]


@dataclass
class _Run:
    """Consecutive bindings that were lowered together, then the one that ended the run."""

    lowering: Lowering
    variables: list[Variable] = field(default_factory=list)
    ended_by: Binding | None = None


def with_our_kernels(module: Module, compiler: Compiler) -> Module:
    """The same module. What the lowering does not know is left for TVM's legalization."""
    module = relax.transform.ToNonDataflow()(module)
    blocks = relax.BlockBuilder(module)
    for name, function in module.functions_items():
        is_offloaded = bool(function.attrs) and "Codegen" in function.attrs
        if isinstance(function, relax.Function) and not is_offloaded:
            blocks.update_func(name, _rewritten(function, module, blocks, compiler))
    passes = relax.transform
    tidy = [passes.Normalize(), passes.ConvertToDataflow(), passes.DeadCodeElimination()]
    return tvm.transform.Sequential(tidy)(blocks.get())


def _rewritten(
    function: TvmFunction, module: Module, blocks: Blocks, compiler: Compiler
) -> TvmFunction:
    variables = symbols.variables_of(function, module)
    runs = list(_runs(exprs.bindings_of(function), module, variables))
    calls = _Calls(blocks, compiler, variables)
    read_elsewhere = set(relax.analysis.free_vars(function.body.body))
    for run in runs:
        read_elsewhere.update(run.lowering.inputs)
        if run.ended_by is not None:
            read_elsewhere.update(relax.analysis.free_vars(run.ended_by.value))

    bindings = []
    for run in runs:
        needed = [variable for variable in run.variables if variable in read_elsewhere]
        bindings += calls.bindings(run.lowering, needed)
        if run.ended_by is not None:
            bindings.append(run.ended_by)
    body = relax.SeqExpr([relax.BindingBlock(bindings)], function.body.body)
    return relax.Function(function.params, body, function.ret_ty, function.is_pure, function.attrs)


def _runs(bindings: list[Binding], module: Module, variables: symbols.Variables) -> Iterator[_Run]:
    run = _Run(Lowering(module, variables.symbol_of))
    constants: dict[Variable, Lowered] = {}
    for binding, tag in zip(bindings, exprs.tags_of(bindings), strict=True):
        try:
            run.lowering.add(binding, tag)
        except NotLoweredError:
            run.ended_by = binding
            yield run
            run = _Run(Lowering(module, variables.symbol_of))
            run.lowering.values.update(constants)  # Later runs can still pack these as weights.
            continue
        run.variables.append(binding.var)
        value = run.lowering.values[binding.var]
        if isinstance(value, Value) and value.data is not None:
            constants[binding.var] = value
    yield run


@dataclass(frozen=True)
class _Calls:
    blocks: Blocks
    compiler: Compiler
    variables: symbols.Variables

    def bindings(self, lowering: Lowering, needed: list[Variable]) -> list[Binding]:
        """The calls for a run's steps, then a binding for each variable that is still needed."""
        held = {buffer: variable for variable, buffer in lowering.inputs.items()}
        values = tensors_in([lowering.values[variable] for variable in needed])
        computed = {x.expr: x for x in values if x.data is None and x.expr not in held}
        for buffer, value in computed.items():
            buffer.shape = value.shape  # A buffer serves under any shape; this one saves a reshape.
        bindings = []
        if computed:
            inputs = [buffer for buffer in lowering.inputs.values() if buffer.size]
            # The module has its own check of each size, or else TVM makes one at each call.
            steps = [x for x in lowering.builder.steps if not isinstance(x.primitive, Expect)]
            function = self.compiler.optimize(Function("run", inputs, list(computed), steps))
            parts = map(_alone, function.steps) if _varies(function) else [function]
            bindings = [self._call(part, held) for part in parts]
        for variable in needed:
            bindings.append(relax.VarBinding(variable, self._expr(lowering.values[variable], held)))
        return bindings

    def _call(self, function: Function, held: dict[Buffer, Expr]) -> Binding:
        """Its outputs are added to `held`."""
        kernel, constants, used = self.compiler.compile(function)
        arguments = [held[buffer] for buffer in function.inputs]
        arguments += map(exprs.constant_expr, constants)
        arguments += self.variables.exprs(tuple(map(size_of, used)))
        types = [
            relax.TensorType(self.variables.exprs(buffer.shape), buffer.dtype)
            for buffer in function.outputs
        ]
        callee = self.blocks.add_func(kernel, "tflite_ext")
        call = self.blocks.normalize(relax.call_tir(callee, arguments, types))
        results = relax.Var("results", call.ty)
        for position, buffer in enumerate(function.outputs):
            held[buffer] = results if len(types) == 1 else results[position]
        return relax.VarBinding(results, call)

    def _expr(self, value: Lowered, held: dict[Buffer, Expr]) -> Expr:
        if isinstance(value, tuple):
            return relax.Tuple([self._expr(field, held) for field in value])
        if value.data is not None:
            return exprs.constant_expr(value.data)
        if value.shape == value.expr.shape:
            return held[value.expr]
        shape = relax.ShapeExpr(self.variables.exprs(value.shape))
        return relax.op.reshape(held[value.expr], shape)


def _varies(function: Function) -> bool:
    buffers = (buffer for step in function.steps for buffer in (*step.reads, *step.results))
    has_varying_shape = not all(are_fixed(buffer.shape) for buffer in buffers)
    return has_varying_shape or any(step.primitive.symbols for step in function.steps)


def _alone(step: Step) -> Function:
    inputs = [buffer for buffer in dict.fromkeys(step.reads) if buffer.data is None]
    return Function("step", inputs, step.results, [step])
