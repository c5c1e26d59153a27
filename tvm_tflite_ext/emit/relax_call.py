"""A function of a program as one PrimFunc for `relax.call_tir`, which runs all of its kernels."""

import io
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from tvm import ir, tirx

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.arithmetic import ALIGNMENT
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import Symbol, symbols_in
from tvm_tflite_ext.emit.kernel_set import KernelSet
from tvm_tflite_ext.ir.program import Buffer, Function, Program
from tvm_tflite_ext.kernels.isa.base import SCALAR, Isa
from tvm_tflite_ext.kernels.language import functions
from tvm_tflite_ext.kernels.language.functions import (
    Pointer,
    PrimFunc,
    Statement,
    Tensor,
    TvmTarget,
)
from tvm_tflite_ext.kernels.language.types import Expr, Index
from tvm_tflite_ext.kernels.language.variables import computed_index
from tvm_tflite_ext.kernels.write import write_kernel
from tvm_tflite_ext.plan.plan import Call, Region
from tvm_tflite_ext.plan.planner import make_plan
from tvm_tflite_ext.plan.tensors import ProgramTensors
from tvm_tflite_ext.plan.weights import Weights
from tvm_tflite_ext.schedule.stage import schedule_steps

# From this size on, TVM takes memory from a pool that the thread keeps, on a cache line.
# A smaller arena would lie on the stack, aligned to only 16 bytes.
_SMALLEST_ARENA = 1024
# Scratch memory is planned for the bounds, which a symbol of `shape_dict` lacks.
_LARGEST_SCRATCH = 64 << 20


class RelaxCall(NamedTuple):
    """`function` takes the inputs, the constants, an int64 for each symbol, and the outputs."""

    function: PrimFunc
    constants: list[Array]
    symbols: list[Symbol]


def relax_call(
    function: Function,
    isa: Isa,
    target: TvmTarget,
    prefix: str,
    budget: int = limits.WORKSPACE_BYTES,
) -> RelaxCall:
    """`function` is optimized, and has no control flow, states or foreign steps.

    If its sizes vary, it has one step. The kernels' names start with `prefix`, an identifier that
    no other call in the module may have.
    """
    kernels, buffers = KernelSet(prefix, target, foreign={}), ProgramTensors(Program([function]))
    scheduled = schedule_steps(buffers.rooms(budget), isa)
    plan = make_plan(buffers, kernels.calls(scheduled), isa, Weights(io.BytesIO()))
    dimensions = [size for buffer in function.arguments + function.results for size in buffer.shape]
    symbols = list(dict.fromkeys([*plan.symbols, *symbols_in(*dimensions)]))
    arena_bytes = plan.routines[-1].arena_bytes
    if symbols and arena_bytes > _LARGEST_SCRATCH:
        return _with_scratch_as_needed(function, symbols)
    scalars = {symbol: tirx.Var("symbol", "int64") for symbol in symbols}
    weights = np.frombuffer(bytes(plan.weights) or bytes(ALIGNMENT), np.uint8)

    parameters = {
        Region.INPUT: function.inputs,
        Region.WEIGHTS: [Buffer.constant(weights)],
        Region.OUTPUT: function.outputs,
    }
    tensors = {
        region: [functions.declare_tensor(buffer, scalars) for buffer in buffers]
        for region, buffers in parameters.items()
    }
    arena = tirx.decl_buffer((max(arena_bytes, _SMALLEST_ARENA),), "uint8", "arena")
    regions = {**tensors, Region.ARENA: [arena]}
    threads = tirx.Var("threads", "int32")
    calls = [_call(call, regions, scalars, threads) for call in plan.calls()]
    statements = [tirx.AllocBuffer(arena), _importing(kernels.functions, target, calls, prefix)]
    if any(call.is_parallel for call in plan.calls()):
        statements.insert(0, tirx.Bind(threads, tirx.call_packed("runtime.NumThreads")))
    inputs, outputs = tensors[Region.INPUT] + tensors[Region.WEIGHTS], tensors[Region.OUTPUT]
    in_order = [*inputs, *scalars.values(), *outputs]
    return RelaxCall(functions.for_call_tir(in_order, statements), [weights], symbols)


def _with_scratch_as_needed(function: Function, symbols: list[Symbol]) -> RelaxCall:
    """The one step as a scalar kernel, which TVM builds."""
    (step,) = function.steps
    kernel = write_kernel(*schedule_steps({step: _LARGEST_SCRATCH}, SCALAR)[step])
    constants = {buffer: buffer.elements for buffer in kernel.arguments if buffer.is_constant}
    parameters = functions.RelaxParameters([*function.inputs, *constants], symbols, step.results[0])
    return RelaxCall(functions.for_relax(kernel, parameters), list(constants.values()), symbols)


def _call(
    call: Call,
    regions: Mapping[Region, list[Tensor]],
    scalars: Mapping[Symbol, Expr],
    threads: Expr,
) -> Statement:
    *pointers, scratch = (
        functions.offset_pointer(regions[place.region][place.number].data, place.offset)
        for place in (*call.arguments, call.scratch)
    )
    numbers = {symbol: tirx.Cast("int32", scalar) for symbol, scalar in scalars.items()}
    tasks = computed_index(call.tasks, numbers)

    def run(scratch: Pointer, first: Index, last: Index) -> Statement:
        arguments = [*pointers, scratch, first, last, *(numbers[each] for each in call.symbols)]
        return tirx.Evaluate(tirx.call_extern("int32", call.kernel, *arguments))

    if not call.is_parallel:
        return run(scratch, 0, tasks)
    share = tirx.Var("share", "int32")
    first, last = (
        tirx.Cast("int32", tirx.Cast("int64", number) * tasks // threads)
        for number in (share, share + 1)
    )
    if call.scratch.size:
        own = tirx.decl_buffer((max(call.scratch.size, _SMALLEST_ARENA),), "uint8", "scratch")
        body = tirx.SeqStmt([tirx.AllocBuffer(own), run(own.data, first, last)])
    else:
        body = run(scratch, first, last)
    return tirx.For(
        share, 0, threads, tirx.ForKind.PARALLEL, tirx.IfThenElse(first < last, body, None)
    )


def _importing(
    kernels: Mapping[str, PrimFunc], target: TvmTarget, calls: list[Statement], prefix: str
) -> Statement:
    """The kernels come as LLVM IR, since TVM's passes would merge their vector registers."""
    if not calls:
        return tirx.Evaluate(0)
    # TVM inlines what it imports, so a scope for each call spares LLVM one enormous function.
    # The last goes without, because TVM writes invalid debug information after a closing scope.
    scoped = [
        _with_attribute("compute_scope", f"{prefix}_step_{number}", call)
        for number, call in enumerate(calls[:-1])
    ]
    body = tirx.SeqStmt([*scoped, calls[-1]]) if scoped else calls[-1]
    source = functions.to_llvm(kernels, target).inspect_source("ll")
    return _with_attribute("pragma_import_llvm", source, body)


def _with_attribute(key: str, text: str, body: Statement) -> Statement:
    return tirx.AttrStmt(tirx.const(0), key, ir.StringImm(text), body)
