"""All that a plan knows of kernels."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tvm_tflite_ext.base.sizes import Size, Symbol
from tvm_tflite_ext.ir.program import Buffer, Step


class MadeKernel(NamedTuple):
    """`arguments` are buffers of the step, and constants of the kernel's own: packed weights.

    The scratch memory is for the largest sizes. The values of `symbols` are the last parameters.
    With a `lead`, the result may overlap the first operand if it starts that many bytes before it
    or more. The tasks must then run in order.
    """

    name: str
    arguments: Sequence[Buffer]
    scratch_bytes: int
    tasks: Size
    symbols: Sequence[Symbol] = ()
    lead: int | None = None


class KernelMaker(Protocol):
    @property
    def lanes(self) -> int:
        """How many 32-bit elements one instruction handles."""

    def make(self, step: Step, room: int) -> MadeKernel:
        """`room` is how many bytes of scratch memory the kernel should stay within, if it can.

        A Scatter whose result is its own first operand works in place.
        """
