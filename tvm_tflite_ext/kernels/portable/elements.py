"""A primitive as the statements that compute one of its results, so that TVM chooses the loops.

Some primitives take their results in an order. Those keep their usual kernel, on one thread.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.ir import primitives
from tvm_tflite_ext.ir.access import coalesce
from tvm_tflite_ext.ir.formula import minimum, where
from tvm_tflite_ext.ir.primitives import neutral_value
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.elements import Writer, spans_along
from tvm_tflite_ext.kernels.blocks.formulas import computed_once
from tvm_tflite_ext.kernels.blocks.geometry import Pixel, input_number, taps_inside
from tvm_tflite_ext.kernels.families import counting
from tvm_tflite_ext.kernels.families.ordered import ORDERED
from tvm_tflite_ext.kernels.families.plain import plain_filter, plain_matmul, plain_scaled_product
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Kernel, Register
from tvm_tflite_ext.kernels.language.indices import all_of, greatest, is_below, least
from tvm_tflite_ext.kernels.language.tir import StringImm, tirx
from tvm_tflite_ext.kernels.language.types import Expr, Index
from tvm_tflite_ext.kernels.language.variables import as_index
from tvm_tflite_ext.kernels.portable.isa import ANY_TARGET


class Axis(NamedTuple):
    """`variable` is an int32 that the kernel's body reads."""

    variable: Expr
    size: Size


class PortableKernel(NamedTuple):
    """The body runs once for each position along the `axes`, in any order.

    Without `axes` it runs once, and may have scratch memory.
    """

    kernel: Kernel
    axes: list[Axis] | None


class _ElementCode(Code):
    """Leaves the loops over the results to its caller."""

    def __init__(self) -> None:
        super().__init__()
        self.axes: list[Axis] = []

    @contextmanager
    def outputs(self, grid: Sequence[Size]) -> Iterator[list[Index]]:
        axes = [None if size == 1 else Axis(tirx.Var("position", "int32"), size) for size in grid]
        self.axes = [axis for axis in axes if axis]
        yield [axis.variable if axis else 0 for axis in axes]


class _SerialCode(Code):
    """Runs all of its tasks."""

    @contextmanager
    def tasks(self, grid: Sequence[Size]) -> Iterator[list[Index]]:
        (count,) = grid
        with self.loop(count) as task:
            yield [task]


def portable_kernel(step: Step) -> PortableKernel:
    step.check_capacity()
    kind = type(step.primitive)
    if kind in ORDERED:
        serial_code = _SerialCode()
        ORDERED[kind](serial_code, ANY_TARGET, step, step.primitive)
        return PortableKernel(serial_code.finish(), axes=None)
    code = _ElementCode()
    _BY_ELEMENT[kind](code, ANY_TARGET, step, step.primitive)
    return PortableKernel(code.finish(), code.axes)


def _number(position: Sequence[Index], shape: Sequence[Size]) -> Index:
    number: Index = 0
    for coordinate, size in zip(position, shape, strict=True):
        number = number * as_index(size) + coordinate
    return number


# What each kind of reduction makes of its total and a term. max and min pass over a NaN.
_COMBINATIONS: dict[str, Callable[..., Any]] = {
    "sum": lambda total, x: total + x,
    "prod": lambda total, x: total * x,
    "max": lambda total, x: where(total < x, x, total),
    "min": minimum,
}


class _Total:
    def __init__(self, code: Code, kind: str, dtype: str) -> None:
        self._code, self._kind, self._dtype = code, kind, dtype
        self._register = Register(code, v.const(neutral_value(kind, dtype), dtype))

    def add(self, term: Expr) -> None:
        operands = self.get(), self._code.let(v.cast(term, self._dtype))
        self._register.set(
            computed_once(self._code, ANY_TARGET, _COMBINATIONS[self._kind], *operands)
        )

    def get(self) -> Expr:
        return self._register.get()


def _map(code: Code, isa: Isa, step: Step, function: primitives.Map) -> None:
    shape, accesses = coalesce(function.shape, function.accesses)
    merged = primitives.Map(shape, function.formula, tuple(accesses))
    merged = merged if shape else merged.regrouped((1,)) or merged
    writer = Writer(code, isa, merged, step.operands, step.results[0])
    with code.outputs(merged.shape) as position:
        writer.write(position, spans_along(len(position), count=1, lanes=1), lanes=1)


def _copy(code: Code, isa: Isa, step: Step, _: primitives.Primitive) -> None:
    result = step.results[0]
    _map(code, isa, step, primitives.Map.copy((result.size,), result.dtype))


def _reduce(code: Code, _: Isa, step: Step, reduction: primitives.Reduce) -> None:
    source, target = code.argument(step.operands[0]), code.argument(step.results[0])
    grid = reduction.outer, reduction.inner
    with code.outputs(grid) as (outer, inner):
        total = _Total(code, reduction.kind, target.dtype)
        with code.loop(reduction.extent) as term:
            total.add(source.load(_number((outer, term, inner), reduction.shape)))
        code.store(target, _number((outer, inner), grid), total.get())


def _pool(code: Code, _: Isa, step: Step, window: primitives.Pool) -> None:
    source, target = code.argument(step.operands[0]), code.argument(step.results[0])
    grid = window.batch, window.y.output, window.x.output, window.channels
    with code.outputs(grid) as position:
        image, y, x, channel = position
        total = _Total(code, window.kind, target.dtype)
        for row in taps_inside(code, window.y, y):
            for column in taps_inside(code, window.x, x):
                pixel = input_number(window, Pixel(image, row.position, column.position))
                total.add(source.load(pixel * window.channels + channel))
        code.store(target, _number(position, grid), total.get())


def _softmax(code: Code, _: Isa, step: Step, softmax: primitives.Softmax) -> None:
    """A row's results depend on each other, so one position gives them all."""
    logits, shares = code.argument(step.operands[0]), code.argument(step.results[0])
    with code.outputs([softmax.rows]) as (row,):
        start = code.let(row * as_index(softmax.extent))
        top, total = _Total(code, "max", "float32"), _Total(code, "sum", "float32")

        def power(place: Index) -> Expr:
            return computed_once(
                code, ANY_TARGET, softmax.power, code.load(logits, place, 1), top.get()
            )

        stop = start + as_index(softmax.extent)
        for place in code.each(start, stop):
            top.add(logits.load(place))
        for place in code.each(start, stop):
            total.add(power(place))
        for place in code.each(start, stop):
            code.store(shares, place, tirx.Div(power(place), total.get()))


def _concatenate(code: Code, _: Isa, step: Step, joining: primitives.Concatenate) -> None:
    target = code.argument(step.results[0])
    grid = joining.rows, sum(joining.widths)
    with code.outputs(grid) as (row, column):
        start: Size = 0
        for operand, width in zip(step.operands, joining.widths, strict=True):
            own_column = column - as_index(start)
            with code.when(is_below(own_column, width)):
                element = code.argument(operand).load(row * as_index(width) + own_column)
                code.store(target, _number((row, column), grid), element)
            start += width


def _pad(code: Code, _: Isa, step: Step, padding: primitives.Pad) -> None:
    source, target = code.argument(step.operands[0]), code.argument(step.results[0])
    with code.outputs(padding.padded_shape) as position:
        inner = [at - as_index(before) for at, before in zip(position, padding.before, strict=True)]
        element = Register(code, v.const(padding.value, target.dtype))
        with code.when(all_of(list(map(is_below, inner, padding.shape)))):
            element.set(source.load(_number(inner, padding.shape)))
        code.store(target, _number(position, padding.padded_shape), element.get())


def _gather(code: Code, _: Isa, step: Step, picking: primitives.Gather) -> None:
    source, indices = map(code.argument, step.operands)
    target = code.argument(step.results[0])
    grid = picking.outer, picking.count, picking.inner
    with code.outputs(grid) as (outer, which, inner):
        picked = greatest(least(indices.load(which), picking.extent - 1), 0)
        element = Register(code, v.const(0, target.dtype))
        with code.when(is_below(picked, picking.extent)):  # An axis that varies may be empty.
            place = _number((outer, picked, inner), (picking.outer, picking.extent, picking.inner))
            element.set(source.load(place))
        code.store(target, _number((outer, which, inner), grid), element.get())


def _size(code: Code, _: Isa, step: Step, __: primitives.SetSize) -> None:
    number = code.load(code.argument(step.operands[0]), 0, 1)
    code.store(code.argument(step.results[0]), 0, v.cast(number, "int64"))


_Emit = Callable[[Code, Isa, Step, Any], None]
_BY_ELEMENT: dict[type, _Emit] = {
    primitives.Map: _map,
    primitives.Reduce: _reduce,
    primitives.Pool: _pool,
    primitives.Softmax: _softmax,
    primitives.Convolution: plain_filter,
    primitives.Depthwise: plain_filter,
    primitives.MatMul: plain_matmul,
    primitives.ScaledProduct: plain_scaled_product,
    primitives.Concatenate: _concatenate,
    primitives.Pad: _pad,
    primitives.Gather: _gather,
    primitives.Positions: counting.positions,
    primitives.Sizes: counting.sizes,
    primitives.SetSize: _size,
    primitives.ReadState: _copy,
    primitives.WriteState: _copy,
}


def report(status: Expr, messages: Sequence[str]) -> list[Any]:
    """The statements of a `Report`."""
    return [
        assertion(tirx.NE(status, v.like(status, number)), message)
        for number, message in enumerate(messages, start=1)
    ]


def assertion(holds: Expr, message: str) -> Any:
    return tirx.AssertStmt(holds, StringImm("RuntimeError"), [StringImm(message)])
