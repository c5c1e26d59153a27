"""Arithmetic on shapes."""

import itertools

from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.errors import InvalidModelError


def broadcast_shape(*shapes: Shape) -> Shape:
    """The common shape, by NumPy's rule."""
    result = []
    for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        sizes = set(column) - {1}
        if len(sizes) > 1:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise InvalidModelError(f"shapes {listed} do not broadcast: sizes must be equal or 1")
        result.append(max(sizes, default=1))
    return tuple(reversed(result))
