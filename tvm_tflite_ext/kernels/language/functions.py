"""A kernel as a PrimFunc: one to call from C, or a portable body for Relax."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import tvm
from tvm import ir, s_tir, tirx

from tvm_tflite_ext.ir.program import Buffer
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Kernel

# TVM has no type annotations to check against.
PrimFunc: TypeAlias = Any
Statement: TypeAlias = Any
Tensor: TypeAlias = Any
Pointer: TypeAlias = Any
TvmTarget: TypeAlias = Any
IRModule: TypeAlias = Any
LlvmModule: TypeAlias = Any

_OPAQUE_PATTERN = 8  # Keeps TVM's FuseOps away.
_ADD_OFFSET = ir.Op.get("tirx.handle_add_byte_offset")


def offset_pointer(pointer: Pointer, offset: int, like: Pointer = None) -> Pointer:
    """`offset` bytes further on, with the type of `like` if that is given."""
    typed = pointer if like is None else like
    return ir.Call(_ADD_OFFSET, [pointer, v.index_expr(offset)], ret_ty=typed.ty)


def for_c(kernel: Kernel) -> PrimFunc:
    """`int f(void *arguments..., void *scratch, int first, int last)`."""
    pointers, statements = [], []
    for memory in kernel.arguments.values():
        pointer = tirx.Var("pointer", memory.buffer.data.ty)
        pointers.append(pointer)
        statements.append(tirx.DeclBuffer(memory.buffer, data=pointer))
    scratch = tirx.Var("scratch", ir.PointerType(ir.PrimType("uint8"), "global"))
    for memory, offset in kernel.scratch:
        address = offset_pointer(scratch, offset, like=memory.buffer.data)
        statements.append(tirx.DeclBuffer(memory.buffer, data=address))
    parameters = [*pointers, scratch, kernel.first, kernel.last]
    body = tirx.SeqStmt([*statements, kernel.body, tirx.Return(v.index_expr(0))])
    return tirx.PrimFunc(parameters, body, ir.PrimType("int32"))


def as_module(functions: Mapping[str, PrimFunc], target: TvmTarget) -> IRModule:
    exported = {
        name: function.with_attr({"target": target, "global_symbol": name})
        for name, function in functions.items()
    }
    return tvm.IRModule(exported)


def to_llvm(functions: Mapping[str, PrimFunc], target: TvmTarget) -> LlvmModule:
    """What `for_c` gives is already as LLVM should see it, so TVM's lowering is left out."""
    return tvm.get_global_func("target.build.llvm")(as_module(functions, target), target)


def declare_tensor(buffer: Buffer) -> Tensor:
    """A parameter of a function for `call_tir`."""
    shape = [v.const(size, "int64") for size in buffer.shape]
    return tirx.decl_buffer(shape, buffer.dtype, "tensor")


def for_call_tir(tensors: Iterable[Tensor], statements: Sequence[Statement]) -> PrimFunc:
    """A function that TVM's passes will neither schedule nor fuse."""
    attributes = {
        "tirx.noalias": True,
        "tirx.is_scheduled": True,
        "op_pattern": _OPAQUE_PATTERN,
        "s_tir": True,
    }
    block = s_tir.SBlock([], [], [], "root", tirx.SeqStmt(statements))
    return tirx.PrimFunc(list(tensors), s_tir.SBlockRealize([], True, block)).with_attr(attributes)


def for_relax(kernel: Kernel, parameters: Sequence[Buffer]) -> PrimFunc:
    """A function of tensors that runs every task of a scalar kernel."""
    tensors = {buffer: declare_tensor(buffer) for buffer in parameters}
    statements = [
        tirx.DeclBuffer(memory.buffer, data=tensors[buffer].data)
        for buffer, memory in kernel.arguments.items()
    ]
    statements += [tirx.AllocBuffer(memory.buffer) for memory, _ in kernel.scratch]
    statements.append(tirx.Bind(kernel.first, v.index_expr(0)))
    statements.append(tirx.Bind(kernel.last, v.index_expr(kernel.tasks)))
    return for_call_tir(tensors.values(), [*statements, kernel.body])
