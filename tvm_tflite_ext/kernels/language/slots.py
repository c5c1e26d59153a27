"""Where a kernel's variables live in TIR: in small arrays, which LLVM splits into registers.

TVM gives each buffer debug information, which LLVM then carries through all its passes. So a buffer
for each variable would take longer to compile.
"""

from tvm import tirx

from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.types import Expr

_ARRAY_SLOTS = 32


class Slots:
    def __init__(self) -> None:
        self.allocations: list[tirx.Stmt] = []
        # By type: the newest array, and how many of its slots are taken.
        self._open: dict[str, tuple[Expr, int]] = {}

    def take(self, dtype: str) -> tuple[Expr, list[Expr]]:
        """A buffer, and the indices of an element that nothing else uses."""
        if dtype not in self._open or self._open[dtype][1] == _ARRAY_SLOTS:
            array = tirx.decl_buffer((_ARRAY_SLOTS,), dtype, "registers", layout=None)
            self.allocations.append(tirx.AllocBuffer(array))
            self._open[dtype] = array, 0
        array, taken = self._open[dtype]
        self._open[dtype] = array, taken + 1
        return array, [v.index_expr(taken)]
