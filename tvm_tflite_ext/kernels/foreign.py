"""A PrimFunc from one of TVM's converters or a user's, given a generic schedule and the calling form of our kernels."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import ir, s_tir, tirx

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.errors import UnsupportedModelError, last_line, operator_label
from tvm_tflite_ext.ir.program import Buffer
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Kernel

_LARGEST_ON_STACK = 256
_PACKED_API_PASSES = ["tirx.MakePackedAPI", "tirx.FP8StorageLegalize", "tirx.BF16StorageLegalize"]


def _scheduled(function: Any) -> Any:
    """Inline what is elementwise. A single loop nest that remains is shared among threads; LLVM vectorizes it."""
    try:
        schedule = s_tir.Schedule(function)
        root = schedule.get_sblock("root")
        for block in schedule.get_child_blocks(root)[:-1]:
            with contextlib.suppress(s_tir.ScheduleError):
                schedule.compute_inline(block)
        (block,) = schedule.get_child_blocks(root)
        pairs = zip(schedule.get_loops(block)[:-1], schedule.get(block).iter_vars, strict=False)
        outer = [
            loop
            for loop, _ in itertools.takewhile(
                lambda pair: pair[1].iter_type == tirx.IterVar.DataPar, pairs
            )
        ]
        if outer:
            schedule.parallel(schedule.fuse(*outer))
        return schedule.mod["main"]
    except (RuntimeError, ValueError):
        return function


def _check_fit(function: Any, arguments: Sequence[Buffer]) -> None:
    """TVM would check this at each call, and these calls go without its checks."""
    for parameter, buffer in zip(function.params, arguments, strict=True):
        item_size = tvm.DataType(str(parameter.dtype)).itemsize
        size = math.prod(
            int(extent) for extent in parameter.shape if isinstance(extent, tirx.IntImm)
        )
        if item_size != dtypes.item_size(buffer.dtype) or size > buffer.size:
            raise UnsupportedModelError(
                f"its kernel takes {size} {parameter.dtype} values for a tensor of {buffer.size} {buffer.dtype} values"
            )


def foreign_kernel(function: Any, arguments: Sequence[Buffer], target: Any, tag: str) -> Kernel:
    try:
        _check_fit(function, arguments)
        return _lowered(function, arguments, target)
    except (UnsupportedModelError, RuntimeError) as error:
        cause = (
            error
            if isinstance(error, UnsupportedModelError)
            else f"TVM cannot compile it: {last_line(error)}"
        )
        raise UnsupportedModelError(f"{operator_label(tag)}: {cause}") from error


def _lowered(function: Any, arguments: Sequence[Buffer], target: Any) -> Kernel:
    prepared = _scheduled(function).with_attr(
        {"global_symbol": "kernel", "target": target.with_host(target)}
    )
    with target, tvm.transform.PassContext(disabled_pass=_PACKED_API_PASSES):
        module = tirx.get_tir_pipeline("s_tir")[0](tvm.IRModule({"kernel": prepared}))
        lowered = tirx.transform.LowerIntrin()(module)["kernel"]
    code, body = Code(), lowered.body
    for parameter, buffer in zip(lowered.params, arguments, strict=True):
        # The buffers of `te.extern` take their offset from the caller.
        if isinstance(offset := parameter.elem_offset, ir.Var):
            code.append(tirx.Bind(offset, v.like(offset, 0)))
        code.append(tirx.DeclBuffer(parameter, data=code.argument(buffer).address(0)))

    def to_scratch(allocation: Any) -> Any:
        if not all(isinstance(size, tirx.IntImm) for size in allocation.buffer.shape):
            raise UnsupportedModelError(
                "a custom kernel allocates a buffer whose size is known only at run time"
            )
        size = (
            math.prod(map(int, allocation.buffer.shape))
            * tvm.DataType(str(allocation.buffer.dtype)).itemsize
        )
        if size <= _LARGEST_ON_STACK:
            return allocation
        return tirx.DeclBuffer(allocation.buffer, data=code.scratch(size, "uint8").address(0))

    def serial(loop: Any) -> Any:
        return (
            tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body)
            if loop.kind == tirx.ForKind.PARALLEL
            else loop
        )

    *declarations, last = body.seq if isinstance(body, tirx.SeqStmt) else [body]
    is_shared = (
        isinstance(last, tirx.For)
        and last.kind == tirx.ForKind.PARALLEL
        and all(isinstance(s, tirx.DeclBuffer) for s in declarations)
    )
    with code.tasks([int(last.extent) if is_shared else 1]) as (task, _):
        if is_shared:
            position = tirx.Bind(
                last.loop_var, v.cast(v.index_expr(task), v.element_of(last.loop_var))
            )
            body = tirx.SeqStmt([*declarations, position, last.body])
        code.append(
            tvm_ffi.structural_map(body, [(tirx.AllocBuffer, to_scratch), (tirx.For, serial)])
        )
    return code.finish()
