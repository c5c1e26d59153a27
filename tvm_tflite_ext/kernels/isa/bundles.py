"""Helpers with which instruction sets give short forms of a formula's instructions."""

from collections.abc import Callable, Sequence

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.ir.formula import Instruction
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.types import Bundle, Vector


def each(code: Code, function: Callable[..., Vector], args: Sequence[Bundle]) -> Bundle:
    """Apply a function to the first vector of every bundle, then to the second, and so on."""
    return [code.let(function(*vectors)) for vectors in zip(*args, strict=True)]


def filled(bundle: Bundle, count: int) -> Bundle:
    """The vectors, repeated until there are `count`."""
    return [bundle[position % len(bundle)] for position in range(count)]


def by_register(
    code: Code, bundle: Bundle, count: int, function: Callable[[Bundle], Vector]
) -> Bundle:
    """Apply a function from `count` vectors to one with as many lanes as they have together."""
    lanes = v.lanes_of(bundle[0])
    results: Bundle = []
    for start in range(0, len(bundle), count):
        group = bundle[start : start + count]
        joined = code.let(function(filled(group, count)))
        results += v.split(joined, lanes)[: len(group)]
    return results


def in_parts(
    code: Code, function: Callable[..., Vector], args: Sequence[Bundle], lanes: int
) -> Bundle:
    """Like `each`, for a function that takes only so many lanes at a time."""

    def whole(*vectors: Vector) -> Vector:
        parts = zip(*(v.split(vector, lanes) for vector in vectors), strict=True)
        return v.join([function(*part) for part in parts])

    return each(code, whole, args)


def multiplies_shorts(instruction: Instruction) -> bool:
    """Whether it is `multiply_high` of int16. Those come in whole registers."""
    return instruction.op == "multiply_high" and instruction.dtype == "int16"


def is_byte_table(instruction: Instruction, index: Vector) -> bool:
    """Whether it looks up bytes by a byte."""
    gives_bytes = instruction.op == "lookup" and instruction.dtype in dtypes.BYTES
    return gives_bytes and v.element_of(index) in dtypes.BYTES


def narrows_to_bytes(instruction: Instruction, operand: Vector, lanes: int) -> bool:
    """Whether it saturates a full register of `lanes` int32 to bytes."""
    gives_bytes = instruction.op == "saturate" and instruction.dtype in dtypes.BYTES
    return gives_bytes and v.type_of(operand) == v.vector_type("int32", lanes)
