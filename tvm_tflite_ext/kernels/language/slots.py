"""Where a kernel's variables live in TIR: in small arrays, which LLVM splits into registers.

TVM gives each buffer debug information, which LLVM then carries through all its passes. So a buffer
for each variable would take longer to compile.
"""

import functools

from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.tir import local_array, tirx
from tvm_tflite_ext.kernels.language.types import Expr, Vector

_ARRAY_SLOTS = 32


@functools.cache
def _position(number: int) -> Expr:
    """As a sum, since TVM writes a deep tree of aliasing metadata for each constant index."""
    return tirx.Add(v.index_expr(number), v.index_expr(0))


class Slots:
    def __init__(self) -> None:
        self.allocations: list[tirx.Stmt] = []
        # By type: the newest array, and the positions in it that are still free.
        self._open: dict[str, tuple[Expr, list[int]]] = {}

    def take(self, like: Vector) -> tuple[Expr, list[Expr]]:
        """A buffer of that type, and the indices of an element that nothing else uses."""
        dtype = v.type_of(like)
        if dtype not in self._open or not self._open[dtype][1]:
            # LLVM reasons less well about indices that came from an array.
            size = _ARRAY_SLOTS if v.lanes_of(like) > 1 else 1
            array = local_array(dtype, size)
            self.allocations.append(tirx.AllocBuffer(array))
            self._open[dtype] = array, list(range(size))
        array, free = self._open[dtype]
        return array, [_position(free.pop())]
