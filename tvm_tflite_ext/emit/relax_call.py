"""A function of a program as one PrimFunc for `relax.call_tir`, which runs all of its kernels.

The kernels come as LLVM IR, since TVM's passes would merge their vector registers. So does the
function that calls them: TVM has whatever it imports inlined, unless the call itself forbids it.
"""

from typing import NamedTuple

import numpy as np
from tvm import ir, tirx

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.arithmetic import ALIGNMENT
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.emit.kernel_set import KernelSet
from tvm_tflite_ext.ir.program import Buffer, Function, Program
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import functions
from tvm_tflite_ext.kernels.language.functions import PrimFunc, TvmTarget
from tvm_tflite_ext.plan.plan import Place, Plan, Region
from tvm_tflite_ext.plan.schedule import make_plan


class RelaxCall(NamedTuple):
    """`function` takes the inputs, then `weights`, then the outputs."""

    function: PrimFunc
    weights: Array


def relax_call(
    function: Function,
    isa: Isa,
    target: TvmTarget,
    prefix: str,
    budget: int = limits.WORKSPACE_BYTES,
) -> RelaxCall:
    """`function` is optimized, and has no control flow, states or foreign steps.

    Symbols start with `prefix`, an identifier that no other call in the module may have.
    """
    kernels = KernelSet(prefix, isa, target, foreign={})
    plan = make_plan(Program([function]), kernels, budget)
    weights = np.frombuffer(plan.weights or bytes(ALIGNMENT), np.uint8)

    name = f"{prefix}_run"
    source = _caller(name, plan)
    if kernels.functions:
        source = functions.to_llvm(kernels.functions, target).inspect_source("ll") + source

    parameters = [*function.inputs, Buffer.constant(weights), *function.outputs]
    tensors = [functions.declare_tensor(buffer) for buffer in parameters]
    # TVM puts a small arena on the stack, and takes a large one from the thread's own pool.
    arena = tirx.decl_buffer((max(plan.workspace_bytes, ALIGNMENT),), "uint8", "arena")
    pointers = [tensor.data for tensor in (*tensors, arena)]
    call = tirx.Evaluate(tirx.call_extern("int32", name, *pointers))
    imported = tirx.AttrStmt(tirx.const(0), "pragma_import_llvm", ir.StringImm(source), call)
    return RelaxCall(functions.for_call_tir(tensors, [tirx.AllocBuffer(arena), imported]), weights)


def _caller(name: str, plan: Plan) -> str:
    """LLVM IR for `int name(inputs..., weights, outputs..., arena)`."""
    (routine,) = plan.routines
    bases = [
        *(_base(Region.INPUT, index) for index in range(len(routine.input_sizes))),
        _base(Region.WEIGHTS, 0),
        *(_base(Region.OUTPUT, index) for index in range(len(routine.output_sizes))),
        _base(Region.ARENA, 0),
    ]
    lines = ["", f"define i32 @{name}({', '.join(bases)}) {{"]

    def pointer(place: Place) -> str:
        variable, base = f"%address{len(lines)}", _base(place.region, place.index)
        lines.append(f"  {variable} = getelementptr i8, {base}, i64 {place.offset}")
        return f"ptr {variable}"

    for call in plan.calls():
        pointers = ", ".join(pointer(place) for place in (*call.arguments, call.scratch))
        lines.append(f"  call i32 @{call.kernel}({pointers}, i32 0, i32 {call.tasks}) noinline")
    return "\n".join([*lines, "  ret i32 0", "}", ""])


def _base(region: Region, index: int) -> str:
    return f"ptr %{region.value}{index}"
