"""The schedule of a product of two tensors, whose kernel packs the right one itself."""

import dataclasses

from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.primitives import MatMul
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.elements import epilogue_of
from tvm_tflite_ext.kernels.blocks.panels import Panels
from tvm_tflite_ext.kernels.blocks.storage import Storage
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.schedules import (
    Finish,
    PanelSource,
    ProductSchedule,
    RowSource,
    Scheduled,
)
from tvm_tflite_ext.schedule import arithmetic
from tvm_tflite_ext.schedule.arithmetic import Arithmetic, Operands
from tvm_tflite_ext.schedule.bands import in_bands
from tvm_tflite_ext.schedule.lowering import lowered, of_matrices, on_images
from tvm_tflite_ext.schedule.tiles import choose_tile_shape

# Each band packs the right matrix anew, which this many rows pay for.
_BAND_ROWS = 128
# A depth that varies is packed this much at a time, so that its bound takes no scratch memory.
_SLAB_DEPTH = 1024


def schedule_matmul(step: Step, matmul: MatMul, isa: Isa) -> Scheduled:
    (left, right), depth, columns = step.operands, matmul.depth, matmul.columns
    isa = isa.fitting(highest(columns))
    dot, input_offset, excess = _choose_arithmetic(step, matmul, isa)
    product = of_matrices(matmul.batch, matmul.rows, depth, columns)
    product = dataclasses.replace(
        product, input_zero=matmul.left_zero, weight_zero=matmul.right_zero
    )
    tile = choose_tile_shape(isa, dot, 1, matmul.rows, highest(columns))
    slab = _SLAB_DEPTH if not isinstance(depth, int) and highest(depth) > _SLAB_DEPTH else 0

    is_staged = left.dtype != dot.input_type or bool(depth % dot.depth)
    has_whole_vectors = isinstance(columns, int) and columns % dot.lanes == 0
    is_read_once = highest(tile.widths.count) == 1
    is_in_place = right.dtype == "float32" and has_whole_vectors and is_read_once
    units = dot.units_for(slab or highest(depth))
    schedule = ProductSchedule(
        isa=isa,
        row_source=RowSource.STAGED if is_staged else RowSource.IN_PLACE,
        panel_source=PanelSource.IN_PLACE if is_in_place else PanelSource.BY_TERMS,
        finish=Finish.KEPT if slab or not isinstance(columns, int) else Finish.DIRECT,
        tiling=in_bands(product, tile, _BAND_ROWS),
        panels=Panels(dot, units, tile.columns, Storage(dot.weight_type), excess),
        input_offset=input_offset,
        slab=slab,
    )
    return Scheduled(lowered(on_images(step), product, right), schedule)


def _choose_arithmetic(step: Step, matmul: MatMul, isa: Isa) -> Arithmetic:
    (left, right), sum_type = step.operands, epilogue_of(step).formula.input_types[0]
    if sum_type == "float32":
        return Arithmetic(isa.float_dot(matmul.in_order))
    # A right operand that is a constant is packed at run time too, so its values do not count.
    right = dataclasses.replace(right, data=None)
    operands = Operands(left, matmul.left_zero, right, matmul.right_zero, highest(matmul.depth))
    chosen = arithmetic.fastest(isa.dots_for(sum_type), operands, allows_excess=True)
    assert chosen is not None
    return chosen
