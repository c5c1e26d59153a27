"""The schedule of a convolution, which includes fully connected layers."""

import dataclasses
from collections.abc import Sequence

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ceil_div, power_of_two_from
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import fixed, highest
from tvm_tflite_ext.base.sizes import product as size_product
from tvm_tflite_ext.ir.primitives import Convolution
from tvm_tflite_ext.ir.product import Product
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.panels import Panels
from tvm_tflite_ext.kernels.blocks.storage import BYTE_BITS, Storage
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.isa.folded_dot import FoldedDot
from tvm_tflite_ext.kernels.language.partitions import into_bands
from tvm_tflite_ext.kernels.schedules import (
    PanelSource,
    ProductSchedule,
    RowSource,
    Scheduled,
    Tiling,
)
from tvm_tflite_ext.schedule import arithmetic, blank_taps, gathered, winograd
from tvm_tflite_ext.schedule.arithmetic import Arithmetic, Operands
from tvm_tflite_ext.schedule.bands import in_bands, pays_to_prefetch, widened_panel_fits
from tvm_tflite_ext.schedule.channels import channel_table, has_constant_channels
from tvm_tflite_ext.schedule.lowering import lengthened, lowered, of_convolution
from tvm_tflite_ext.schedule.packing import LARGE, bits_for, is_exact_in, packed_later
from tvm_tflite_ext.schedule.tiles import MOST_COLUMNS, choose_tile_shape

# A band needs enough pixels to pay for reading the weights, and more to pay for packing them.
_FEWEST_BAND_PIXELS = 96
_FEWEST_PIXELS_TO_PACK_FOR = 256
# From so many products or bytes of weights on, a layer has at least two tasks for threads to share.
_SHARED_PRODUCTS = 1 << 20
_SHARED_BYTES = 256 << 10
# With fewer products for each result, adding up a sum's parts costs what folding it saves.
_FEWEST_FOLDED_TERMS = 8
# With fewer pixels than this, reading the weights takes longer than widening them.
_FEW_PIXELS = 12
# From this many on, it pays to widen a panel once for all of a band's tiles.
_MANY_PIXELS = 32


def schedule_convolution(
    step: Step, layer: Convolution, isa: Isa, room: int, sharers: Sequence[Step]
) -> Scheduled | None:
    """`sharers` are all the steps that have its weights."""
    if not has_constant_channels(step, layer):
        return None
    shared_by = _pixels_of(sharers)
    if patch := winograd.choose_patch(step, layer, isa, room, is_shared=bool(shared_by)):
        fitting = isa.fitting(layer.filters)
        return winograd.schedule_winograd(step, layer, patch, fitting, room, shared_by)
    if gathered.suits(step, layer, isa):
        return gathered.schedule_gathered(step, layer, isa, room)
    return _schedule_tiled(*lengthened(step, layer), isa, room, shared_by)


def _pixels_of(sharers: Sequence[Step]) -> tuple[int, ...]:
    """None are given where all layers have one shape, since they then agree by themselves."""
    layers = [step.primitive for step in sharers if isinstance(step.primitive, Convolution)]
    shapes = {(layer.batch, layer.y.output, layer.x.output) for layer in layers}
    pixels = sorted(max(highest(size_product(shape)), 1) for shape in shapes)
    return tuple(pixels) if len(pixels) > 1 else ()


def _schedule_tiled(
    step: Step, layer: Convolution, isa: Isa, room: int, shared_by: tuple[int, ...]
) -> Scheduled | None:
    product, (x, weights, bias, *_) = of_convolution(step, layer), step.operands
    blanks = blank_taps.find(step, layer, isa)
    product = dataclasses.replace(product, runs_by_tap=blanks is not None)
    runs, filters = product.runs, layer.filters // layer.groups
    operands = Operands(x, layer.input_zero, weights, layer.weight_zero, fixed(runs.length))
    if folded := folded_dot(step, layer, isa):
        chosen: Arithmetic | None = Arithmetic(folded)
    else:
        isa = isa.fitting(filters)
        # An excess is summed once for each pixel, which serves only one group.
        dots, allows_excess = isa.dots_for(bias.dtype), layer.groups == 1
        is_float = x.dtype == "float32"
        chosen = (
            Arithmetic(isa.float_dot(layer.in_order))
            if is_float
            else arithmetic.fastest(dots, operands, allows_excess)
        )
    if chosen is None:
        return None
    dot, input_offset, excess = chosen
    is_staged = _needs_staging(product, dot, x.dtype, room)
    if excess:  # A weight of zero is then stored as another number.
        blanks = None
    most_columns = blanks.most_columns(dot.lanes) if blanks else MOST_COLUMNS
    staging_room = room if is_staged else None
    tiling = _choose_tiling(step, product, isa, dot, staging_room, shared_by, most_columns)
    units = runs.total * dot.units_for(operands.run)
    panels = Panels(dot, units, tiling.tile.columns, Storage(dot.weight_type), excess)

    centered, panel_source = None, PanelSource.BY_FILTERS
    if weights.data is not None:
        centered = operands.centered_weights().reshape(layer.filters, -1)
        pixels = min(shared_by, default=highest(layer.pixels))
        if not excess:
            panels = dataclasses.replace(
                panels, storage=choose_storage(isa, layer, dot, centered, pixels)
            )
        is_costly = panels.storage.per_item > 1 or panels.storage.dtype == "float16"
        is_widened = is_costly and highest(layer.pixels) >= _MANY_PIXELS
        is_widened = is_widened and widened_panel_fits(isa, dot, units, tiling.tile.columns)
        panel_source = PanelSource.WIDENED if is_widened else PanelSource.STORED
        matrix, shape = (
            (weights.identity, layer.weight_zero),
            (layer.groups, filters, runs.total, operands.run),
        )
        weights = packed_later(panels, matrix, shape, operands.centered_weights)
    zero = layer.input_zero + input_offset
    table, rescaling = channel_table(step, isa, dot.lanes, centered, zero, layer.groups)
    schedule = ProductSchedule(
        isa=isa,
        row_source=RowSource.STAGED if is_staged else RowSource.IN_PLACE,
        panel_source=panel_source,
        tiling=tiling,
        panels=panels,
        input_offset=input_offset,
        rescaling=rescaling,
        prefetches=pays_to_prefetch(isa, tiling, step.operands[1]),
        first_taps=blanks.first_taps(tiling.tile.columns * dot.lanes) if blanks else (),
    )
    return Scheduled(lowered(step, product, weights, table), schedule)


def folded_dot(step: Step, layer: Convolution, isa: Isa) -> FoldedDot | None:
    """For a float layer whose filters fill at most half of the lanes computed at once."""
    if step.operands[0].dtype != "float32" or not step.has_constant_weights or layer.in_order:
        return None
    # A filter on a plain signal cancels most of it, and what remains shows the order of the sum.
    if (
        layer.channels == layer.groups
        or layer.terms < _FEWEST_FOLDED_TERMS
        or not isa.shuffles_lanes
    ):
        return None
    lanes = power_of_two_from(layer.filters // layer.groups)
    run = fixed(of_convolution(step, layer).runs.length)
    depth = min(isa.lanes_at_once // lanes, power_of_two_from(run))
    # It needs a load for each unit, so it must save more where one load would serve several.
    least_depth = 2 if isa.float_dot().units_per_load == 1 else 4
    if depth < least_depth:
        return None
    types = "float32", "float32", "float32"
    dot = FoldedDot("folded", *types, depth=depth, lanes=lanes, temporaries=1, sum_parts=depth)
    return dataclasses.replace(dot, registers=isa.registers)


def choose_storage(isa: Isa, layer: Convolution, dot: Dot, weights: Array, pixels: int) -> Storage:
    """The dot product's own type, or a narrower one that the kernel widens."""
    is_large = weights.size >= LARGE
    is_read_slowly = is_large or pixels < _FEW_PIXELS
    if dtypes.is_float(dot.weight_type):
        fits = isa.converts_halves and is_read_slowly and is_exact_in(weights, "float16")
        return Storage("float16" if fits else "float32")
    is_worth_widening = is_read_slowly or not layer.rescaled or dot.depth == 1
    if not is_worth_widening or not is_exact_in(weights, "int8"):
        return Storage(dot.weight_type)
    return Storage.of_integers(bits_for(weights) if is_large else BYTE_BITS, dot.part_size)


def _needs_staging(product: Product, dot: Dot, input_type: str, room: int) -> bool:
    if product.is_padded:
        return True
    if product.runs.length % dot.depth:
        return True  # The last unit of the last run would read past the input.
    if input_type == dot.input_type:
        return False
    # A single pixel is cheap to convert each time it is loaded, should it not fit at 16 bits.
    return highest(product.pixels) > 1 or 2 * highest(size_product(product.input_shape)) <= room


def _choose_tiling(
    step: Step,
    product: Product,
    isa: Isa,
    dot: Dot,
    room: int | None,
    shared_by: tuple[int, ...],
    most_columns: int,
) -> Tiling:
    """`room` is how many bytes a staged input should stay within."""
    filters = fixed(product.group_filters)
    products = highest(product.pixels * product.filters * product.terms)
    # Threads can share a single pixel only by its panels.
    is_heavy = (
        highest(product.pixels) == 1
        and products * dtypes.item_size(dot.weight_type) >= _SHARED_BYTES
    )
    needs_two_panels = is_heavy and dot.vectors_for(filters) <= MOST_COLUMNS and not shared_by
    widest = ceil_div(filters, 2) if needs_two_panels else filters
    if highest(product.pixels) >= _MANY_PIXELS and isa.l2_bytes and not shared_by:
        # Each tile reads the panel again, so the second cache should hold it.
        column_bytes = fixed(product.terms) * dot.lanes * dtypes.item_size(dot.weight_type)
        most_columns = min(max(isa.l2_bytes // 2 // column_bytes, 2), most_columns)
    height, width = product.y.output, product.x.output
    tile = choose_tile_shape(isa, dot, height, width, widest, shared_by, most_columns)

    input_bytes = fixed(product.channels) * dtypes.item_size(dot.input_type)
    output_bytes = step.results[0].bytes_of(fixed(product.filters))
    pixel_bytes = input_bytes * product.y.stride * product.x.stride + output_bytes
    # A band's inputs and outputs should leave a part of the first cache to the weights.
    cached_pixels = isa.l1_bytes * 3 // 4 // pixel_bytes
    fewest_pixels = _FEWEST_BAND_PIXELS if step.has_constant_weights else _FEWEST_PIXELS_TO_PACK_FOR
    most_inputs = None if room is None else room // input_bytes
    tiling = in_bands(product, tile, max(cached_pixels, fewest_pixels), most_inputs)

    bands = product.batch * tiling.down.count * tiling.across.count
    is_one_task = highest(bands) * product.groups == 1 and dot.vectors_for(filters) <= tile.columns
    if is_one_task and isa.has_threads and products >= _SHARED_PRODUCTS:
        tiles = tiling.down.total
        return tiling._replace(down=into_bands(tiles, ceil_div(highest(tiles), 2)))
    return tiling
