"""The records that say how a step runs. The `schedule` stage fills them in, and kernels obey.

A kernel depends on nothing but its step and its record, so two steps share a kernel if both are
equal. docs/architecture.md has a glossary of the words.
"""

import enum
from dataclasses import dataclass
from typing import NamedTuple

from tvm_tflite_ext.base.sizes import Size, least
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.panels import Panels
from tvm_tflite_ext.kernels.isa.base import Isa, RescalingForm
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.isa.window_dot import WindowDot
from tvm_tflite_ext.kernels.language.partitions import Parts


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """This is the whole record of a primitive that has only one way to run."""

    isa: Isa
    # The result may overlap the first operand, if it starts this many bytes before it or more.
    lead: int | None = None


class Scheduled(NamedTuple):
    """The step is in the form that its kernel takes, with its constants laid out for it."""

    step: Step
    schedule: Schedule


class TileShape(NamedTuple):
    """The sums that stay in registers: a row for each pixel, and `columns` vectors of filters."""

    # In pixels. A tile is more than one high only where it spans the width.
    height: int
    # A row of pixels, cut into tiles.
    widths: Parts
    columns: int

    @property
    def rows(self) -> int:
        return self.height * self.widths.size


class Tap(NamedTuple):
    """A place in a window."""

    row: int
    column: int


class Tiling(NamedTuple):
    """Each image's pixels are cut into tiles, and the tiles into bands, `down` and `across`."""

    images: Size
    tile: TileShape
    down: Parts
    across: Parts

    @property
    def band_height(self) -> Size:
        return self.down.step * self.tile.height

    @property
    def band_width(self) -> Size:
        return least(self.across.step * self.tile.widths.size, self.tile.widths.total)


class RowSource(enum.Enum):
    IN_PLACE = "read in place"
    STAGED = "copied to scratch memory"
    NONZERO = "listed without their zeros"
    WINOGRAD = "transformed by Winograd's method"


class PanelSource(enum.Enum):
    STORED = "packed when compiled"
    WIDENED = "packed when compiled, and widened for each band"
    IN_PLACE = "read in place"
    BY_TERMS = "packed for each band, from [term, filter]"
    BY_FILTERS = "packed for each band, from [filter, term]"


class Finish(enum.Enum):
    DIRECT = "from registers"
    SCALED = "scaled block by block"
    KEPT = "from scratch memory"
    WINOGRAD = "transformed back"


@dataclass(frozen=True, kw_only=True)
class ProductSchedule(Schedule):
    """The step's operands are the input, the weights, and the tables that its finish reads."""

    row_source: RowSource
    panel_source: PanelSource
    finish: Finish = Finish.DIRECT
    tiling: Tiling
    panels: Panels
    # What is added to each input, on its way to the dot product's type.
    input_offset: int = 0
    # If not zero, the terms are taken in slabs of so many, each for all tiles of a band.
    slab: int = 0
    # If not zero, a tile's sums are scaled after each block of so many terms.
    block: int = 0
    # Whether each block has a zero point beside its scale.
    has_zeros: bool = False
    # For Winograd's method, the side of a patch of outputs.
    patch: int = 0
    # How many tasks a band has for each panel.
    shares: int = 1
    # Whether a tile asks the cache for the next panel.
    prefetches: bool = False
    # If not empty, where each panel starts in the window. Its weights above and left are zero.
    first_taps: tuple[Tap, ...] = ()
    rescaling: RescalingForm | None = None

    @property
    def dot(self) -> Dot:
        return self.panels.dot

    @property
    def panel_filters(self) -> int:
        return self.tiling.tile.columns * self.dot.lanes


@dataclass(frozen=True, kw_only=True)
class GatheredSchedule(Schedule):
    """A product for a CPU without a cache, whose band is one tile of whole windows.

    The operands are the input, the weights, the table of channels, and, if some panels are left
    out, the start of each.
    """

    dot: WindowDot
    # The elements of a window that the dot product reads.
    length: int
    # How far apart windows start in the input, if each is one run there. Others are gathered.
    pitch: int | None
    rescaling: RescalingForm | None = None

    @property
    def gathered_elements(self) -> int:
        """A window that is staged makes way for the next at once."""
        if self.pitch is not None:
            return 0
        return self.length * (1 if self.dot.staged_words else self.dot.rows)

    @property
    def staged_words(self) -> int:
        return self.dot.rows * self.dot.units_for(self.length) * self.dot.staged_words


@dataclass(frozen=True, kw_only=True)
class DepthwiseSchedule(Schedule):
    """The operands are the input, the weights and the table of channels."""

    dot: Dot
    tile: TileShape
    # The rows of a window that one unit of the dot product covers are a group.
    groups: int
    unrolls_groups: bool
    is_packed: bool
    input_offset: int
    rescaling: RescalingForm | None = None


@dataclass(frozen=True, kw_only=True)
class FewQueriesSchedule(Schedule):
    # How many neighbouring heads read the same keys and values, and so are one task.
    group: int
    # How many keys are scored at once.
    block: int


@dataclass(frozen=True, kw_only=True)
class ManyQueriesSchedule(Schedule):
    # The vectors of queries in a panel, and a head's panels cut into bands.
    columns: int
    bands: Parts
    # For each of the two products: its dot product, and the rows of its tile.
    key_dot: Dot
    key_rows: int
    value_dot: Dot
    value_rows: int
    block: int
    # Whether it asks the cache for the next block.
    prefetches: bool


@dataclass(frozen=True, kw_only=True)
class ShortQueriesSchedule(ManyQueriesSchedule):
    """Its dot products take pairs of int16, and its block is even."""


class Walk(enum.Enum):
    LONG_ROWS = "along its rows"
    SHORT_ROWS = "several short rows at once"
    SQUARES = "transposing squares in registers"


@dataclass(frozen=True, kw_only=True)
class MapSchedule(Schedule):
    """The loop's body computes `rows` by `columns` elements."""

    walk: Walk
    rows: int = 1
    columns: int
    lanes: int
    # How far a transpose goes down before it goes across.
    band_rows: int = 1


@dataclass(frozen=True, kw_only=True)
class LookupSchedule(Schedule):
    """For a gather from a packed table, whose rows are the filters of panels with one column."""

    panels: Panels
