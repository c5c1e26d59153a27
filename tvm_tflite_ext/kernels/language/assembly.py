"""What TIR cannot say to LLVM. Each is a function in LLVM IR, which TVM imports and inlines."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from tvm import ir, tirx

from tvm_tflite_ext.kernels.language.types import Expr

# LLVM neither unrolls nor versions a loop with an instruction that must not be duplicated.
_ROLLED = """
declare void @llvm.sideeffect()
define i32 @NAME() {
  call void @llvm.sideeffect() noduplicate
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
