"""What a firmware's build needs of a library: sections to place, and the size of its stack."""

import re
from pathlib import Path

from tvm_tflite_ext.emit import elf
from tvm_tflite_ext.plan.plan import Plan

# The directives with which Arm assembly describes a function's frame.
_SAVED = re.compile(r"\.(v?save)\s+\{(.*)\}")
_RESERVED = re.compile(r"\.pad\s+#(\d+)")
_REALIGNED = re.compile(r"mov\s+r4, sp\s+(?:bfc\s+r4, #0,|lsrs\s+r4, r4,) #(\d+)")
_REGISTER_BYTES = {"save": 4, "vsave": 8}
# Allowances for the C around the kernels, and for `memcpy`, software floats and the like.
_FIXED_BYTES = 256
_ROUTINE_BYTES = 96
_POINTER_BYTES = 4
_CALLED = re.compile(r"^\s*bl?(?:\.w)?\s+([A-Za-z_]\w*)$", re.MULTILINE)
_LIGHT = re.compile(r"__\w+|mem\w+")
# Allowances for the math library. It reduces a large angle in arrays on the stack.
_TRIGONOMETRIC = re.compile(r"(sin|cos|tan|sincos)f?")
_TRIGONOMETRIC_BYTES = 1024
_MATH_BYTES = 384


def name_code_section(path: Path, name: str) -> None:
    path.write_bytes(elf.with_section_renamed(path.read_bytes(), ".text", name))


def drop_stack_note(path: Path) -> None:
    """If any object has this Linux note, GNU ld warns of all that lack it, as newlib's do."""
    path.write_bytes(elf.with_section_renamed(path.read_bytes(), ".note.GNU-stack", ".unused"))


def largest_frame(assembly: str) -> int:
    """Find the most stack that a kernel takes, with the math functions that it calls."""
    return max(_frame_bytes(each) + _callee_bytes(each) for each in assembly.split(".fnstart"))


def _callee_bytes(function: str) -> int:
    callees = [name for name in _CALLED.findall(function) if not _LIGHT.fullmatch(name)]
    if any(map(_TRIGONOMETRIC.fullmatch, callees)):
        return _TRIGONOMETRIC_BYTES
    return _MATH_BYTES if callees else 0


def _frame_bytes(function: str) -> int:
    saved = sum(
        _REGISTER_BYTES[kind] * len(registers.split(","))
        for kind, registers in _SAVED.findall(function)
    )
    reserved = sum(map(int, _RESERVED.findall(function)))
    realigned = _REALIGNED.search(function)
    return saved + reserved + (1 << int(realigned[1]) if realigned else 0)


def stack_bytes(plan: Plan, kernel_bytes: int) -> int:
    """Bound a run's stack, as if each routine called the next and then the largest kernel."""
    arguments = max((len(call.arguments) + len(call.symbols) for call in plan.calls()), default=0)
    tensors = sum(len(each.input_sizes) + len(each.output_sizes) for each in plan.routines)
    callers = len(plan.routines) * _ROUTINE_BYTES + (arguments + tensors) * _POINTER_BYTES
    return _FIXED_BYTES + callers + kernel_bytes
