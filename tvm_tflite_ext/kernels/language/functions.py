"""A kernel as a PrimFunc: for the static executor, as a portable body for Relax, or already compiled for Relax."""

from collections.abc import Mapping, Sequence
from typing import Any

import tvm
from tvm import ir, s_tir, tirx

from tvm_tflite_ext.ir.program import Buffer
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Kernel, Memory

_OPAQUE_PATTERN = 8  # Keeps TVM's FuseOps away.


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
    return tirx.PrimFunc(
        [*pointers, scratch, kernel.first, kernel.last], body, ir.PrimType("int32")
    )


def as_module(functions: Mapping[str, Any], target: Any) -> Any:
    return tvm.IRModule(
        {
            name: f.with_attr({"target": target, "global_symbol": name})
            for name, f in functions.items()
        }
    )


def to_llvm(functions: Mapping[str, Any], target: Any) -> Any:
    """Functions from `for_c` are already as LLVM should see them, so TVM's lowering passes are left out."""
    return tvm.get_global_func("target.build.llvm")(as_module(functions, target), target)


def _tensors(parameters: Sequence[Buffer]) -> dict[Buffer, Any]:
    return {
        p: tirx.decl_buffer([v.const(n, "int64") for n in p.shape], p.dtype, "tensor")
        for p in parameters
    }


def _for_call_tir(tensors: Mapping[Buffer, Any], statements: list[Any]) -> Any:
    attributes = {
        "tirx.noalias": True,
        "tirx.is_scheduled": True,
        "op_pattern": _OPAQUE_PATTERN,
        "s_tir": True,
    }
    root = s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", tirx.SeqStmt(statements)))
    return tirx.PrimFunc(list(tensors.values()), root).with_attr(attributes)


def for_relax(kernel: Kernel, parameters: Sequence[Buffer]) -> Any:
    """A function of tensors that runs every task of a scalar kernel."""
    tensors = _tensors(parameters)
    statements = [
        *(
            tirx.DeclBuffer(memory.buffer, data=tensors[buffer].data)
            for buffer, memory in kernel.arguments.items()
        ),
        *(tirx.AllocBuffer(memory.buffer) for memory, _ in kernel.scratch),
        tirx.Bind(kernel.first, v.index_expr(0)),
        tirx.Bind(kernel.last, v.index_expr(kernel.tasks)),
        kernel.body,
    ]
    return _for_call_tir(tensors, statements)


def compiled_for_relax(kernel: Kernel, parameters: Sequence[Buffer], name: str, target: Any) -> Any:
    """Like `for_relax`, but the kernel comes as LLVM IR, since TVM's passes would merge its vector registers."""
    tensors, scratch = _tensors(parameters), Memory(kernel.scratch_bytes + 1, "uint8")
    pointers = [*(tensors[buffer].data for buffer in kernel.arguments), scratch.buffer.data]
    call = tirx.Evaluate(
        tirx.call_extern("int32", name, *pointers, v.index_expr(0), v.index_expr(kernel.tasks))
    )
    source = to_llvm({name: for_c(kernel)}, target).inspect_source("ll")
    imported = tirx.AttrStmt(v.index_expr(0), "pragma_import_llvm", ir.StringImm(source), call)
    return _for_call_tir(tensors, [tirx.AllocBuffer(scratch.buffer), imported])
