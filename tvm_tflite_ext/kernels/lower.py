"""Formulas as TIR, on bundles of vectors."""

from collections.abc import Sequence

import numpy as np
from tvm import tirx

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.ir import composite
from tvm_tflite_ext.ir.formula import Formula, Instruction
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Register, stored_type
from tvm_tflite_ext.kernels.language.vectors import Bundle, Expr

_WRAPPING = {"add": tirx.Add, "sub": tirx.Sub, "mul": tirx.Mul}
_PLAIN = {
    "div": tirx.Div, "shl": tirx.LShift, "shr": tirx.RShift, "and": tirx.BitwiseAnd, "or": tirx.BitwiseOr,
    "xor": tirx.BitwiseXor, "lt": tirx.LT, "le": tirx.LE, "eq": tirx.EQ, "not": tirx.Not, "select": tirx.Select,
}  # fmt: skip
_LOGICAL = {
    "and": tirx.And,
    "or": tirx.Or,
    "xor": lambda a, b: tirx.NE(v.cast(a, "uint8"), v.cast(b, "uint8")),
}
_LLVM_NAMES = {"abs": "fabs", "power": "pow", "arctan2": "atan2"}


def lower(
    code: Code, isa: Isa, formula: Formula, inputs: Sequence[Bundle | None], count: int, lanes: int
) -> Bundle:
    """The formula on `count` vectors of `lanes`. Inputs and the result have the types that memory holds."""
    flags = {position for position, dtype in formula.input_types.items() if dtype == "bool"}
    held = [
        [code.let(tirx.NE(x, v.like(x, 0))) for x in bundle]
        if bundle and position in flags
        else bundle
        for position, bundle in enumerate(inputs)
    ]

    def execute(instruction: Instruction, args: list[Bundle]) -> Bundle:
        if instruction.op == "literal":
            return [
                v.const(
                    instruction.params[0],
                    stored_type(instruction.dtype) if instruction.dtype != "bool" else "bool",
                    lanes,
                )
            ] * count
        if (short := isa.lower(code, instruction, args)) is not None:
            return short
        if composite.is_composite(instruction.op):
            return composite.meaning(instruction, tuple(v.element_of(arg[0]) for arg in args)).run(
                args, execute
            )
        return [
            code.let(_basic(code, instruction, *vectors)) for vectors in zip(*args, strict=True)
        ]

    result = formula.run(held, execute)
    return (
        [code.let(v.cast(vector, "uint8")) for vector in result]
        if formula.dtype == "bool"
        else result
    )


def _basic(code: Code, instruction: Instruction, *args: Expr) -> Expr:
    op, dtype = instruction.op, instruction.dtype
    if op == "mul" and dtypes.is_float(dtype):
        return v.rounded_product(*args)
    if op in _WRAPPING:
        return v.wrapping(_WRAPPING[op], *args)
    if op in _LOGICAL and dtype == "bool":
        return _LOGICAL[op](*args)
    if op in ("eq", "lt", "le"):
        # Through registers, since TVM's simplifier rewrites comparisons as if there were no NaN and no overflow.
        operands = (v.cast(arg, "uint8") if v.element_of(arg) == "bool" else arg for arg in args)
        hidden = (Register(code, arg).current for arg in operands)
        flags = code.let(v.cast(_PLAIN[op](*hidden), "uint8"))
        return tirx.NE(flags, v.like(flags, 0))
    if op == "cast":
        return v.cast(
            v.cast(args[0], "uint8") if v.element_of(args[0]) == "bool" else args[0], dtype
        )
    if op == "bitcast":
        return v.bits(args[0], stored_type(dtype))
    if op == "call":
        return _call(instruction.params[0], args)
    if op == "lookup":
        table = code.constant(np.array(instruction.params, stored_type(dtype)))
        index = code.let(
            v.cast(
                v.bits(args[0], "uint8") if v.element_of(args[0]) == "int8" else args[0], "int32"
            )
        )
        found = v.join([table.load(lane) for lane in v.split(index, 1)])
        return tirx.NE(found, v.like(found, 0)) if dtype == "bool" else found
    return _PLAIN[op](*args)


def _call(name: str, args: Sequence[Expr]) -> Expr:
    if name != "fmod":
        return v.lanewise(f"llvm.{_LLVM_NAMES.get(name, name)}", *args)
    dtype = v.element_of(args[0])
    pairs = zip(*(v.split(arg, 1) for arg in args), strict=True)
    return v.join(
        [
            tirx.call_pure_extern(dtype, "fmodf" if dtype == "float32" else "fmod", *pair)
            for pair in pairs
        ]
    )
