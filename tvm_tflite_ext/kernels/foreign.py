"""A PrimFunc from one of TVM's converters or a user's, as one of our kernels.

It gets a generic schedule and goes through TVM's lowering. Then its outermost parallel loop becomes
the tasks, and its large allocations move to scratch memory.
"""

import contextlib
import functools
import math
from collections.abc import Sequence

import tvm
import tvm_ffi
from tvm import ir, s_tir, tirx

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.errors import UnsupportedModelError, last_line, operator_label
from tvm_tflite_ext.base.sizes import fixed
from tvm_tflite_ext.ir.program import Buffer
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Kernel
from tvm_tflite_ext.kernels.language.functions import PrimFunc, Statement, Tensor, TvmTarget

_MOST_STACK_BYTES = 256
_PACKED_API_PASSES = ["tirx.MakePackedAPI", "tirx.FP8StorageLegalize", "tirx.BF16StorageLegalize"]


def foreign_kernel(
    function: PrimFunc, arguments: Sequence[Buffer], target: TvmTarget, tag: str
) -> Kernel:
    """`tag` names the operator in errors."""
    try:
        _check_fit(function, arguments)
        return _as_kernel(_lowered(_scheduled(function), target), arguments)
    except UnsupportedModelError as error:
        raise UnsupportedModelError(f"{operator_label(tag)}: {error}") from error
    except RuntimeError as error:
        cause = f"TVM cannot compile it: {last_line(error)}"
        raise UnsupportedModelError(f"{operator_label(tag)}: {cause}") from error


def _item_size(tensor: Tensor) -> int:
    return tvm.DataType(str(tensor.dtype)).itemsize


def _check_fit(function: PrimFunc, arguments: Sequence[Buffer]) -> None:
    """TVM would check this at each call, and these calls go without its checks."""
    for parameter, buffer in zip(function.params, arguments, strict=True):
        size = math.prod(int(size) for size in parameter.shape if isinstance(size, tirx.IntImm))
        if _item_size(parameter) != dtypes.item_size(buffer.dtype) or size > fixed(buffer.size):
            raise UnsupportedModelError(
                f"its kernel takes {size} {parameter.dtype} values "
                f"for a tensor of {buffer.size} {buffer.dtype} values"
            )


def _scheduled(function: PrimFunc) -> PrimFunc:
    """Inline what is elementwise. If one loop nest remains, threads share it; LLVM vectorizes."""
    try:
        schedule = s_tir.Schedule(function)
        root = schedule.get_sblock("root")
        for block in schedule.get_child_blocks(root)[:-1]:
            with contextlib.suppress(s_tir.ScheduleError):
                schedule.compute_inline(block)
        (block,) = schedule.get_child_blocks(root)
        _parallelize(schedule, block)
        return schedule.mod["main"]
    except (RuntimeError, ValueError):
        return function


def _parallelize(schedule: s_tir.Schedule, block: s_tir.schedule.SBlockRV) -> None:
    """The loops outside the first reduction, but never the innermost."""
    outer_loops = schedule.get_loops(block)[:-1]
    independent = []
    for loop, axis in zip(outer_loops, schedule.get(block).iter_vars, strict=False):
        if axis.iter_type != tirx.IterVar.DataPar:
            break
        independent.append(loop)
    if independent:
        schedule.parallel(schedule.fuse(*independent))


def _lowered(function: PrimFunc, target: TvmTarget) -> PrimFunc:
    """As LLVM takes it, but still with its buffers as parameters."""
    function = function.with_attr({"global_symbol": "kernel", "target": target.with_host(target)})
    with target, tvm.transform.PassContext(disabled_pass=_PACKED_API_PASSES):
        pipeline = tirx.get_tir_pipeline("s_tir")[0]
        module = pipeline(tvm.IRModule({"kernel": function}))
        return tirx.transform.LowerIntrin()(module)["kernel"]


def _as_kernel(function: PrimFunc, arguments: Sequence[Buffer]) -> Kernel:
    code = Code()
    for parameter, buffer in zip(function.params, arguments, strict=True):
        # The buffers of `te.extern` take their offset from the caller.
        offset = parameter.elem_offset
        if isinstance(offset, ir.Var):
            code.append(tirx.Bind(offset, v.like(offset, 0)))
        code.append(tirx.DeclBuffer(parameter, data=code.argument(buffer).address(0)))

    body = function.body
    rewrites = [(tirx.AllocBuffer, functools.partial(_to_scratch, code)), (tirx.For, _serial)]
    *declarations, loop = body.seq if isinstance(body, tirx.SeqStmt) else [body]
    only_declares = all(isinstance(statement, tirx.DeclBuffer) for statement in declarations)
    is_shared = only_declares and _is_parallel_loop(loop)
    with code.tasks([int(loop.extent) if is_shared else 1]) as (task,):
        if is_shared:
            position = v.cast(v.index_expr(task), v.element_of(loop.loop_var))
            body = tirx.SeqStmt([*declarations, tirx.Bind(loop.loop_var, position), loop.body])
        code.append(tvm_ffi.structural_map(body, rewrites))
    return code.finish()


def _is_parallel_loop(statement: Statement) -> bool:
    return isinstance(statement, tirx.For) and statement.kind == tirx.ForKind.PARALLEL


def _serial(loop: Statement) -> Statement:
    if not _is_parallel_loop(loop):
        return loop
    return tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body)


def _to_scratch(code: Code, allocation: Statement) -> Statement:
    tensor = allocation.buffer
    if not all(isinstance(size, tirx.IntImm) for size in tensor.shape):
        raise UnsupportedModelError(
            "a custom kernel allocates a buffer whose size is known only at run time"
        )
    size = math.prod(map(int, tensor.shape)) * _item_size(tensor)
    if size <= _MOST_STACK_BYTES:
        return allocation
    return tirx.DeclBuffer(tensor, data=code.scratch(size, "uint8").address(0))
