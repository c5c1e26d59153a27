"""What the parts of a tiled product tell each other."""

from typing import NamedTuple

from tvm_tflite_ext.ir.product import Product
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.geometry import Pixel
from tvm_tflite_ext.kernels.blocks.panels import Panels
from tvm_tflite_ext.kernels.families.product.nest import Slab
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.memory import Place
from tvm_tflite_ext.kernels.language.types import Bundle, Index
from tvm_tflite_ext.kernels.language.view import View
from tvm_tflite_ext.kernels.schedules import ProductSchedule


class Job(NamedTuple):
    code: Code
    step: Step
    product: Product
    schedule: ProductSchedule


class Band(NamedTuple):
    """`height` by `width` pixels from `corner` on, for one group of channels."""

    corner: Pixel
    height: Index
    width: Index
    # Its tiles along the width.
    first_tile: Index
    stop_tile: Index
    group: Index = 0


class TileRows(NamedTuple):
    """A tile starts `y` and `x` pixels into its band. Each row lies at its `offsets` from there."""

    band: Band
    y: Index
    x: Index
    offsets: list[tuple[int, int]]


class Upcoming(NamedTuple):
    """The stored weights that are read after a panel's: as many units, of so many items each."""

    place: Place
    units: int
    unit_items: int


class Panel(NamedTuple):
    """`weights` have this `form`, and start at the slab. Both numbers count through all groups."""

    form: Panels
    weights: View
    first_filter: Index
    first_vector: Index
    filters: int
    slab: Slab
    # What each column's sums must start from, if its bias does not account for the input's zero.
    starts: Bundle | None = None
    upcoming: Upcoming | None = None

    @property
    def columns(self) -> int:
        return self.form.dot.vectors_for(self.filters)
