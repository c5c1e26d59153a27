"""A primitive as a PrimFunc for Relax's `call_tir`, which dlight and MetaSchedule can schedule."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tvm import ir, s_tir, tirx

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import Symbol, symbols_in
from tvm_tflite_ext.ir.primitives import Expect, Primitive, Report
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.kernels.language import functions
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.functions import PrimFunc, RelaxParameters, Statement, Tensor
from tvm_tflite_ext.kernels.language.types import Expr
from tvm_tflite_ext.kernels.language.variables import computed_dimension
from tvm_tflite_ext.kernels.portable import elements
from tvm_tflite_ext.kernels.portable.elements import Axis


class Body(NamedTuple):
    """The function takes the operands, the tables, an int64 for each symbol, and the result."""

    function: PrimFunc
    tables: list[Array]
    symbols: list[Symbol]


def portable_body(primitive: Primitive, operands: Sequence[Buffer], result: Buffer) -> Body:
    """The result of a `SetSize` is one int64, the symbol's value, which is yet to be checked.

    An `Expect` and a `Report` touch no tensor, so that they can run on a GPU's host.
    """
    symbols = _symbols(primitive, [*operands, result])
    if isinstance(primitive, Report | Expect):
        parameters = RelaxParameters(operands, symbols, result)
        statements = _assertions(primitive, parameters.scalars)
        return Body(functions.for_call_tir(parameters.in_order, statements), [], symbols)

    kernel, axes = elements.portable_kernel(Step(primitive, list(operands), [result]))
    tables = {buffer: buffer.data for buffer in kernel.arguments if buffer.data is not None}
    parameters = RelaxParameters([*operands, *tables], symbols, result)
    nest = _loops(axes or [], functions.on_tensors(kernel, parameters), parameters)
    function = functions.schedulable(parameters.in_order, [*functions.scratch_of(kernel), nest])
    # Kernels share the variables of sizes, which the functions of one module must not.
    return Body(s_tir.renew_defs(function) if symbols else function, list(tables.values()), symbols)


def declaration(primitive: Primitive, operands: Sequence[Buffer], result: Buffer) -> Body:
    """In place of a body that only the lowering will see. Bodies take long to write."""
    symbols = _symbols(primitive, [*operands, result])
    parameters = RelaxParameters(operands, symbols, result)
    return Body(tirx.PrimFunc(parameters.in_order, tirx.Evaluate(0)), [], symbols)


def _symbols(primitive: Primitive, buffers: Sequence[Buffer]) -> list[Symbol]:
    dimensions = [size for buffer in buffers for size in buffer.shape]
    return list(dict.fromkeys(primitive.symbols + symbols_in(*dimensions)))


def _loops(
    axes: Sequence[Axis], statements: list[Statement], parameters: RelaxParameters
) -> Statement:
    """One block, with an independent position along each axis. Without axes it has one position."""
    axes = axes or [Axis(tirx.Var("position", "int32"), 1)]
    extents = [computed_dimension(axis.size, parameters.scalars) for axis in axes]
    counters = [tirx.Var("i", "int64") for _ in axes]
    iterators = [
        tirx.IterVar(_up_to(extent), tirx.Var("v", "int64"), tirx.IterVar.DataPar)
        for extent in extents
    ]
    positions = [
        tirx.Bind(axis.variable, v.cast(iterator.var, "int32"))
        for axis, iterator in zip(axes, iterators, strict=True)
    ]
    *inputs, result = parameters.tensors.values()
    reads = list(map(_whole, inputs))
    write = _element_at(result, iterators) if len(axes) > 1 else _whole(result)
    body = tirx.SeqStmt([*positions, *statements])
    block = s_tir.SBlock(iterators, reads, [write], "element", body)
    nest = s_tir.SBlockRealize(counters, True, block)
    for counter, extent in reversed(list(zip(counters, extents, strict=True))):
        nest = tirx.For(counter, v.const(0, "int64"), extent, tirx.ForKind.SERIAL, nest)
    return nest


def _up_to(extent: object) -> ir.Range:
    return ir.Range.from_min_extent(v.const(0, "int64"), extent)


def _whole(tensor: Tensor) -> object:
    return tirx.BufferRegion(tensor, list(map(_up_to, tensor.shape)))


def _element_at(tensor: Tensor, iterators: Sequence[tirx.IterVar]) -> object:
    """dlight takes for granted that a block of several axes writes one element."""
    number = v.const(0, "int64")
    for iterator in iterators:
        number = number * iterator.dom.extent + iterator.var
    region: list[ir.Range] = []
    for size in reversed(tensor.shape):
        region.insert(0, ir.Range.from_min_extent(number % size, v.const(1, "int64")))
        number //= size
    return tirx.BufferRegion(tensor, region)


def _assertions(primitive: Report | Expect, scalars: Mapping[Symbol, Expr]) -> list[Statement]:
    if isinstance(primitive, Report):
        return elements.report(scalars[primitive.status], primitive.messages)
    holds = computed_dimension(primitive.size, scalars) <= v.const(0, "int64")
    return [elements.assertion(holds, primitive.message)]
