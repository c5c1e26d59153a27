"""Equivalent geometries of a filter that make its rows, along which kernels tile, as long as possible."""

import dataclasses
from typing import TypeVar

from tvm_tflite_ext.ir.access import regroup
from tvm_tflite_ext.ir.primitives import Filter, Map, Sweep
from tvm_tflite_ext.ir.program import Step, result_grid
from tvm_tflite_ext.kernels.language.elements import epilogue_of

Layer = TypeVar("Layer", bound=Filter)
_POINT = Sweep(1, 1)


def _is_plain(axis: Sweep) -> bool:
    return axis == Sweep(axis.size, axis.size)


def lengthened(step: Step, layer: Layer) -> tuple[Step, Layer]:
    """Weights and tensors keep their order in memory."""
    options = []
    if _is_plain(layer.y) and _is_plain(layer.x):
        pixels = layer.y.size * layer.x.size
        for batch, width in ((1, layer.pixels), (layer.batch, pixels)):
            options.append(dataclasses.replace(layer, batch=batch, y=_POINT, x=Sweep(width, width)))
    elif layer.x == _POINT:
        options.append(dataclasses.replace(layer, y=_POINT, x=layer.y))
    epilogue = epilogue_of(step)
    for option in options:
        grid = result_grid(option)
        assert grid is not None
        accesses = [
            found
            for access in epilogue.accesses
            if (found := regroup(epilogue.shape, access, grid))
        ]
        if len(accesses) == len(epilogue.accesses):
            return dataclasses.replace(
                step, primitive=option, epilogue=Map(grid, epilogue.formula, tuple(accesses))
            ), option
    return step, layer
