"""A step in the form that a tiled kernel takes."""

import dataclasses
from typing import TypeVar

from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.ir.access import Access
from tvm_tflite_ext.ir.primitives import Convolution, Filter, Map, Primitive, Sweep
from tvm_tflite_ext.ir.product import POINT, Product
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.kernels.blocks.elements import epilogue_of

_Layer = TypeVar("_Layer", bound=Filter)


def lowered(step: Step, primitive: Primitive, *constants: Buffer) -> Step:
    """The step as another primitive, with these operands after its input."""
    operands = [step.operands[0], *constants]
    return dataclasses.replace(
        step, primitive=primitive, operands=operands, epilogue=epilogue_of(step)
    )


def of_convolution(step: Step, layer: Convolution) -> Product:
    """It keeps only the zero points that the packed weights and the bias do not hold."""
    is_computed = step.operands[1].data is None
    reads_padding = layer.y.is_padded or layer.x.is_padded
    return Product(
        *(layer.batch, layer.y, layer.x, layer.channels, layer.filters, layer.groups),
        input_zero=layer.input_zero if is_computed or reads_padding else 0,
        weight_zero=layer.weight_zero if is_computed else 0,
        in_order=layer.in_order,
    )


def of_matrices(batch: Size, rows: Size, depth: Size, columns: Size) -> Product:
    return Product(batch, POINT, Sweep(rows, rows), depth, columns)


def on_images(step: Step) -> Step:
    """The step of a matrix product, with its epilogue on images that are one pixel high."""
    epilogue = epilogue_of(step)
    *batch, rows, columns = epilogue.shape
    accesses = []
    for (*of_batch, of_row, of_column), offset in epilogue.accesses:
        accesses.append(Access((*(of_batch or [0]), 0, of_row, of_column), offset))
    shape = (*(batch or [1]), 1, rows, columns)
    return dataclasses.replace(step, epilogue=Map(shape, epilogue.formula, tuple(accesses)))


def reshaped(step: Step, layer: _Layer) -> tuple[Step, _Layer] | None:
    """The step as a layer with the same order in memory, if its epilogue can follow that."""
    epilogue = epilogue_of(step).regrouped(layer.output_shape)
    if epilogue is None:
        return None
    return dataclasses.replace(step, primitive=layer, epilogue=epilogue), layer


def lengthened(step: Step, layer: _Layer) -> tuple[Step, _Layer]:
    """The same filter with rows as long as possible, since kernels tile along them."""
    forms = (reshaped(step, longer) for longer in _longer_forms(layer))
    return next(filter(None, forms), (step, layer))


def _longer_forms(layer: _Layer) -> list[_Layer]:
    """The longest first."""

    def as_rows(count: Size) -> _Layer:
        width = layer.pixels // count
        return dataclasses.replace(layer, batch=count, y=POINT, x=Sweep(width, width))

    is_pointwise = all(axis == Sweep(axis.size, axis.size) for axis in (layer.y, layer.x))
    if is_pointwise:
        return [as_rows(1), as_rows(layer.batch)]
    if layer.x == POINT:
        return [dataclasses.replace(layer, y=POINT, x=layer.y)]
    return []
