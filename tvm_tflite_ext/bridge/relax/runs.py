"""Our kernels inside a module for TVM's VM: each run of bindings that we can lower is one call."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

import tvm
from tvm import relax

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.bridge.relax import exprs
from tvm_tflite_ext.bridge.relax.lowering import Lowered, Lowering, NotLoweredError
from tvm_tflite_ext.bridge.tvm_types import Binding, Blocks, Expr, Module, Variable
from tvm_tflite_ext.bridge.tvm_types import Function as TvmFunction
from tvm_tflite_ext.convert.standard.table import tensors_in
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.program import Buffer, Function

# Gives a PrimFunc of a function's inputs, a block of weights and its outputs; and that block.
Compiler: TypeAlias = Callable[[Function], tuple[TvmFunction, Array]]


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
    runs = list(_runs(exprs.bindings_of(function), module))
    read_elsewhere = set(relax.analysis.free_vars(function.body.body))
    for run in runs:
        read_elsewhere.update(run.lowering.inputs)
        if run.ended_by is not None:
            read_elsewhere.update(relax.analysis.free_vars(run.ended_by.value))

    bindings = []
    for run in runs:
        needed = [variable for variable in run.variables if variable in read_elsewhere]
        bindings += _bindings(run.lowering, needed, blocks, compiler)
        if run.ended_by is not None:
            bindings.append(run.ended_by)
    body = relax.SeqExpr([relax.BindingBlock(bindings)], function.body.body)
    return relax.Function(function.params, body, function.ret_ty, function.is_pure, function.attrs)


def _runs(bindings: list[Binding], module: Module) -> Iterator[_Run]:
    run = _Run(Lowering(module))
    constants: dict[Variable, Lowered] = {}
    for binding, tag in zip(bindings, exprs.tags_of(bindings), strict=True):
        try:
            run.lowering.add(binding, tag)
        except NotLoweredError:
            run.ended_by = binding
            yield run
            run = _Run(Lowering(module))
            run.lowering.values.update(constants)  # Later runs can still pack these as weights.
            continue
        run.variables.append(binding.var)
        value = run.lowering.values[binding.var]
        if isinstance(value, Value) and value.data is not None:
            constants[binding.var] = value
    yield run


def _bindings(
    lowering: Lowering, needed: list[Variable], blocks: Blocks, compiler: Compiler
) -> list[Binding]:
    """One call for the run's steps, then a binding for each variable that is still needed."""
    held: dict[Buffer, Expr] = {buffer: variable for variable, buffer in lowering.inputs.items()}
    values = tensors_in([lowering.values[variable] for variable in needed])
    computed = {x.expr: x for x in values if x.data is None and x.expr not in held}
    bindings = []
    if computed:
        for buffer, value in computed.items():
            buffer.shape = value.shape  # A buffer serves under any shape; this one saves a reshape.
        call = _call(lowering, list(computed), blocks, compiler)
        results = relax.Var("results", call.ty)
        bindings.append(relax.VarBinding(results, call))
        if len(computed) == 1:
            held.update(dict.fromkeys(computed, results))
        else:
            held.update({buffer: results[position] for position, buffer in enumerate(computed)})

    def as_expr(value: Lowered) -> Expr:
        if isinstance(value, tuple):
            return relax.Tuple(list(map(as_expr, value)))
        if value.data is not None:
            return exprs.constant_expr(value.data)
        if value.shape == value.expr.shape:
            return held[value.expr]
        return relax.op.reshape(held[value.expr], relax.ShapeExpr(value.shape))

    return bindings + [relax.VarBinding(v, as_expr(lowering.values[v])) for v in needed]


def _call(lowering: Lowering, outputs: list[Buffer], blocks: Blocks, compiler: Compiler) -> Expr:
    inputs = {variable: buffer for variable, buffer in lowering.inputs.items() if buffer.size}
    function = Function("run", list(inputs.values()), outputs, lowering.builder.steps)
    types = [relax.TensorType(buffer.shape, buffer.dtype) for buffer in outputs]
    kernel, weights = compiler(function)
    callee = blocks.add_func(kernel, "tflite_ext")
    arguments = [*inputs, exprs.constant_expr(weights)]
    result_type = types[0] if len(types) == 1 else types
    return blocks.normalize(relax.call_tir(callee, arguments, result_type))
