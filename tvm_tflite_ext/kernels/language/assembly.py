"""What TIR cannot say to LLVM. Each is a function in LLVM IR, which TVM imports and inlines."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from tvm import ir

from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Expr, Vector

# LLVM neither unrolls nor versions a loop with an instruction that must not be duplicated.
_ROLLED = """
declare void @llvm.sideeffect()
define i32 @NAME() {
  call void @llvm.sideeffect() noduplicate
  ret i32 0
}
"""
_BARRIER = """
define i32 @NAME() alwaysinline {
  call void asm sideeffect "", "~{memory}"() nounwind
  ret i32 0
}
"""
_ALIGNED_FRAME = """
define i32 @NAME() alwaysinline {
  %slot = alloca i8, align BYTES
  call void asm sideeffect "", "*m"(ptr elementtype(i8) %slot) nounwind
  ret i32 0
}
"""
_PINNED = """
define TYPE @NAME(TYPE %vector) alwaysinline {
  %same = call TYPE asm sideeffect "", "=REGISTER,0"(TYPE %vector) nounwind
  ret TYPE %same
}
"""
_COPY = """
declare void @llvm.memcpy.inline.p0.p0.i32(ptr, ptr, i32, i1)
define i32 @NAME(ptr %target, ptr %source) alwaysinline {
  call void @llvm.memcpy.inline.p0.p0.i32(ptr %target, ptr %source, i32 SIZE, i1 false)
  ret i32 0
}
"""
_FILL = """
declare void @llvm.memset.inline.p0.i32(ptr, i8, i32, i1)
define i32 @NAME(ptr %target) alwaysinline {
  call void @llvm.memset.inline.p0.i32(ptr %target, i8 BYTE, i32 SIZE, i1 false)
  ret i32 0
}
"""


class Imported(NamedTuple):
    """A call, and the statement that must be somewhere in its kernel."""

    call: Expr
    definition: tirx.Stmt


def imported(source: str, dtype: str, args: Sequence[Expr]) -> Imported:
    """`source` defines NAME. Equal sources get one name, so equal kernels stay equal."""
    name = "inlined_" + hashlib.sha256(source.encode()).hexdigest()[:16]
    text = ir.StringImm(source.replace("NAME", name))
    definition = tirx.AttrStmt(tirx.const(0), "pragma_import_llvm", text, tirx.Evaluate(0))
    return Imported(tirx.call_extern(dtype, name, *args), definition)


def rolled_loop_marker() -> Imported:
    return imported(_ROLLED, "int32", [])


def memory_barrier() -> Imported:
    """No load or store moves across it. TVM tells LLVM that two arguments never overlap."""
    return imported(_BARRIER, "int32", [])


def aligned_frame(alignment: int) -> Imported:
    """LLVM aligns a frame for a variable in it, but not for the vectors that it spills there."""
    return imported(_ALIGNED_FRAME.replace("BYTES", str(alignment)), "int32", [])


def pinned(floats: Vector, register: str) -> Imported:
    """The same float32s, in a register of that class. Two such calls keep their order."""
    source = _PINNED.replace("TYPE", f"<{v.lanes_of(floats)} x float>")
    return imported(source.replace("REGISTER", register), v.type_of(floats), [floats])


def byte_copy(target: Expr, source: Expr, size: int) -> Imported:
    """Between two addresses, by the widest loads that the CPU has for any alignment."""
    return imported(_COPY.replace("SIZE", str(size)), "int32", [target, source])


def byte_fill(target: Expr, byte: int, size: int) -> Imported:
    source = _FILL.replace("SIZE", str(size)).replace("BYTE", str(byte))
    return imported(source, "int32", [target])
