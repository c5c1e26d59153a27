"""The one matrix product. The schedule lowers convolutions and both kinds of product to it."""

from dataclasses import dataclass
from typing import NamedTuple

from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.ir.primitives import Primitive, Sweep

# An axis that a window does not move along.
POINT = Sweep(size=1, output=1)


class Runs(NamedTuple):
    """A window, as stretches of input that are contiguous: its rows if possible, or its taps."""

    rows: int
    per_row: int
    # In elements.
    length: Size

    @property
    def total(self) -> int:
        return self.rows * self.per_row


@dataclass(frozen=True)
class Product(Primitive):
    """Each output pixel is a row, which is its window of the input. Each filter is a column.

    A plain matrix is an image that is one pixel high. The zero points are left at zero where the
    schedule has folded them into constants, so that more steps share a kernel.
    """

    batch: Size
    y: Sweep
    x: Sweep
    channels: Size
    filters: Size
    groups: int = 1
    input_zero: int = 0
    weight_zero: int = 0
    in_order: bool = False
    # Whether each tap is a run, even where a row of them is contiguous.
    runs_by_tap: bool = False

    @property
    def input_shape(self) -> Shape:
        return self.batch, self.y.size, self.x.size, self.channels

    @property
    def result_shape(self) -> Shape:
        return self.batch, self.y.output, self.x.output, self.filters

    @property
    def pixels(self) -> Size:
        return self.batch * self.y.output * self.x.output

    @property
    def group_channels(self) -> Size:
        return self.channels // self.groups

    @property
    def group_filters(self) -> Size:
        return self.filters // self.groups

    @property
    def terms(self) -> Size:
        """How many products go into one result."""
        return self.y.taps * self.x.taps * self.group_channels

    @property
    def is_padded(self) -> bool:
        return self.y.is_padded or self.x.is_padded

    @property
    def runs(self) -> Runs:
        if self.groups == 1 and self.x.dilation == 1 and not self.runs_by_tap:
            return Runs(self.y.taps, per_row=1, length=self.x.taps * self.channels)
        return Runs(self.y.taps, per_row=self.x.taps, length=self.group_channels)
