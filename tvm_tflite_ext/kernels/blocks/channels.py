"""What a filter does for each output channel: it starts from the bias, and ends by rescaling."""

from collections.abc import Callable, Iterable

import numpy as np

from tvm_tflite_ext.ir import composite
from tvm_tflite_ext.ir.formula import Element
from tvm_tflite_ext.ir.program import Buffer
from tvm_tflite_ext.kernels.blocks.formulas import computed_once
from tvm_tflite_ext.kernels.isa.base import Isa, RescalingForm
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.types import Bundle, Index, Vector

# Adding this to a float32 within the bound leaves the nearest integer in the low bits.
_ROUNDER = np.float32(1.5 * 2**23)
_ROUNDER_BOUND = 2.0**21
IN_FLOAT32 = RescalingForm("in float32", tables=1)
BY_FORMULA = RescalingForm("by its formula", tables=2)


class Channels:
    """Reads a table that has the bias and the rescaling's rows for each vector of channels.

    Vectors are numbered through all groups, each of which is filled up to whole vectors.
    """

    def __init__(
        self, code: Code, isa: Isa, table: Buffer, lanes: int, rescaling: RescalingForm | None
    ) -> None:
        self._code = code
        self._isa = isa
        self._table = code.argument(table)
        self._lanes = lanes
        self._rescaling = rescaling
        self._row_count = 1 + (rescaling.tables if rescaling else 0)

    def _rows(self, vector: Index, rows: Iterable[int]) -> Bundle:
        """They read wherever they are used, and so hold no registers in between."""
        start = self._code.let(vector * self._row_count * self._lanes)
        return [self._table.load(start + row * self._lanes, self._lanes) for row in rows]

    def bias(self, vector: Index) -> Vector:
        (bias,) = self._rows(vector, [0])
        return self._code.let(bias)

    def finisher(self, vector: Index) -> Callable[[Vector], Vector]:
        """From the sums of that vector of channels to the filter's results."""
        form = self._rescaling
        if form is None:
            return self._code.let
        tables = self._rows(vector, range(1, self._row_count))
        return lambda sums: self._code.let(self._rescaled(form, sums, tables))

    def _rescaled(self, form: RescalingForm, sums: Vector, tables: Bundle) -> Vector:
        if form in (IN_FLOAT32, BY_FORMULA):
            function = _rescale_in_float if form == IN_FLOAT32 else composite.rescale
            return computed_once(self._code, self._isa, function, sums, *tables)
        return self._isa.rescale(self._code, form, sums, tables)


def _rescale_in_float(total: Element, factor: Element) -> Element:
    product = total.astype("float32") * factor.view("float32")
    rounded = product.clamp(-_ROUNDER_BOUND, _ROUNDER_BOUND) + float(_ROUNDER)
    return rounded.view("int32") - int(_ROUNDER.view(np.int32))
