"""Sizes as Relax's integer expressions, and back."""

import operator
from collections.abc import Callable

from tvm import ir, relax, tirx

from tvm_tflite_ext.base import limits, sizes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import Size, Symbol
from tvm_tflite_ext.bridge.relax import exprs
from tvm_tflite_ext.bridge.tvm_types import Expr, Function, Module, TensorType, Variable
from tvm_tflite_ext.ir.primitives import SetSize

_NODES = {"+": tirx.Add, "*": tirx.Mul, "//": tirx.FloorDiv, "min": tirx.Min, "max": tirx.Max}
_AS_EXPRESSION = sizes.Arithmetic[Expr](lambda number: tirx.IntImm("int64", number), _NODES)
_AS_SIZE: dict[type, Callable[[Size, Size], Size]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.FloorDiv: operator.floordiv,
    tirx.FloorMod: operator.mod,
    tirx.Min: sizes.least,
    tirx.Max: sizes.greatest,
}


def unbounded(name: str) -> Symbol:
    """Make a symbol for a size that has no bound, which only TVM's VM can hold."""
    return Symbol(name, 0, limits.TENSOR_ELEMENTS, ceiling=limits.TENSOR_ELEMENTS)


class Variables:
    """The variable that holds each symbol in one function. It has the symbol's name."""

    def __init__(self) -> None:
        self._variables: dict[Symbol, Variable] = {}
        self._symbols: dict[Variable, Symbol] = {}

    def __contains__(self, symbol: Symbol) -> bool:
        return symbol in self._variables

    def define(self, symbol: Symbol, variable: Variable | None = None) -> Variable:
        if variable is None:
            variable = tirx.Var(exprs.identifier(symbol.name), "int64")
        self._variables[symbol], self._symbols[variable] = variable, symbol
        return variable

    def symbol_of(self, variable: Variable) -> Symbol | None:
        return self._symbols.get(variable)

    def expr(self, size: Size) -> Expr:
        return _AS_EXPRESSION.compute(size, self._variables.__getitem__)

    def exprs(self, shape: Shape) -> list[Expr]:
        return list(map(self.expr, shape))


def read_size(expr: Expr, symbol_of: Callable[[Variable], Symbol | None]) -> Size | None:
    """Read an expression as a size. An unknown variable or operation gives None."""
    if isinstance(expr, tirx.IntImm):
        return int(expr)
    if isinstance(expr, ir.Var):
        symbol = symbol_of(expr)
        return None if symbol is None else sizes.size_of(symbol)
    if type(expr) not in _AS_SIZE:
        return None
    left, right = read_size(expr.a, symbol_of), read_size(expr.b, symbol_of)
    return None if left is None or right is None else _AS_SIZE[type(expr)](left, right)


def read_shape(
    tensor_type: TensorType, symbol_of: Callable[[Variable], Symbol | None]
) -> Shape | None:
    written = exprs.sizes_of(tensor_type)
    if written is None:
        return None
    shape = [size for expr in written if (size := read_size(expr, symbol_of)) is not None]
    return tuple(shape) if len(shape) == len(written) else None


def variables_of(function: Function, module: Module) -> Variables:
    """Recover the symbols of an imported function, which a user's passes may have changed.

    One that none of our calls mentions has no bound. If two share a name, none is known.
    """
    mentioned: list[Symbol] = []
    defined = list(function.params)
    for binding in exprs.bindings_of(function):
        primitive = exprs.marked_primitive(exprs.called_kernel(binding.value, module))
        if isinstance(primitive, SetSize):
            mentioned.append(primitive.symbol)
        elif primitive is not None:
            mentioned += primitive.symbols
        if isinstance(binding, relax.MatchCast):
            defined.append(binding.var)
    all_types = relax.TupleType([variable.ty for variable in defined])
    found = relax.analysis.tir_vars_in_type(all_types)
    by_name = {exprs.identifier(symbol.name): symbol for symbol in mentioned}
    variables = Variables()
    if len({variable.name for variable in found}) == len(found):
        for variable in found:
            symbol = by_name.get(exprs.identifier(variable.name), unbounded(variable.name))
            variables.define(symbol, variable)
    return variables
