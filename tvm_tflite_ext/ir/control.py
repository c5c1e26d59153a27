"""Control flow. Fields name the Relax functions that it calls."""

from dataclasses import dataclass

from tvm_tflite_ext.ir.primitives import Primitive


class Control(Primitive):
    @property
    def functions(self) -> list[str]:
        return [value for value in vars(self).values() if isinstance(value, str)]


@dataclass(frozen=True)
class Branch(Control):
    """The first operand picks the function that gets the others."""

    if_true: str
    if_false: str


@dataclass(frozen=True)
class Loop(Control):
    """Feeds the operands through `body` for as long as `condition` holds for them.

    After its flag, `condition` may give new values for the last operands, which carry states.
    """

    condition: str
    body: str


@dataclass(frozen=True)
class Scan(Control):
    """The first operand has `length` slices, and the others are carried.

    `body` maps a slice and the carried values to an output slice and new carried values. The
    results are the stacked output slices and the last carried values.
    """

    body: str
    length: int
