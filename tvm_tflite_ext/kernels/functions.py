"""A kernel as a PrimFunc, for TVM's VM or for the static executor."""

from collections.abc import Sequence
from typing import Any

from tvm import ir, tirx

from tvm_tflite_ext.kernels import vectors as v
from tvm_tflite_ext.kernels.code import Kernel
from tvm_tflite_ext.primitives.program import Buffer

_OPAQUE_PATTERN = 8  # Keeps TVM's FuseOps away.


def for_relax(kernel: Kernel, parameters: Sequence[Buffer]) -> Any:
    """A function of tensors, for `call_tir`, that runs every task."""
    tensors = [tirx.decl_buffer([v.const(n, "int64") for n in p.shape], p.dtype, "tensor") for p in parameters]
    statements = [
        *(
            tirx.DeclBuffer(kernel.arguments[parameter].buffer, data=tensor.data)
            for parameter, tensor in zip(parameters, tensors, strict=True)
            if parameter in kernel.arguments
        ),
        *(tirx.AllocBuffer(memory.buffer) for memory, _ in kernel.scratch),
        tirx.Bind(kernel.first, v.index_expr(0)),
        tirx.Bind(kernel.last, v.index_expr(kernel.tasks)),
        kernel.body,
    ]
    attributes = {"tirx.noalias": True, "tirx.is_scheduled": True, "op_pattern": _OPAQUE_PATTERN, "s_tir": True}
    return tirx.PrimFunc(tensors, tirx.SeqStmt(statements)).with_attr(attributes)


def for_c(kernel: Kernel) -> Any:
    """`int f(void *arguments..., void *scratch, int first, int last)`."""
    scratch = tirx.Var("scratch", ir.PointerType(ir.PrimType("uint8"), "global"))
    pointers = [tirx.Var("pointer", memory.buffer.data.ty) for memory in kernel.arguments.values()]
    statements = [
        tirx.DeclBuffer(memory.buffer, data=pointer)
        for memory, pointer in zip(kernel.arguments.values(), pointers, strict=True)
    ]
    for memory, offset in kernel.scratch:
        add_offset = ir.Op.get("tirx.handle_add_byte_offset")
        address = ir.Call(add_offset, [scratch, v.index_expr(offset)], ret_ty=memory.buffer.data.ty)
        statements.append(tirx.DeclBuffer(memory.buffer, data=address))
    body = tirx.SeqStmt([*statements, kernel.body, tirx.Return(v.index_expr(0))])
    return tirx.PrimFunc([*pointers, scratch, kernel.first, kernel.last], body, ir.PrimType("int32"))
