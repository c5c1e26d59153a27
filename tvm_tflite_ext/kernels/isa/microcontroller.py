"""A Cortex-M without extensions, such as the M0+ and the M3. Nothing here needs aligned data."""

from dataclasses import dataclass

from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import FLOATS, SHORTS, WORDS, Dot
from tvm_tflite_ext.kernels.isa.window_dot import WindowDot

# Loads widen bytes at no cost, so weights stay at 8 bits.
BYTE_WEIGHTS = Dot("multiply and add", "int16", "int8", "int32", temporaries=2)


@dataclass(frozen=True)
class Microcontroller(Isa):
    lanes: int = 1
    registers: int = 10
    has_threads: bool = False
    has_fast_doubles: bool = False
    saves_memory: bool = True
    multiplies_shorts: bool = True
    copies_by_words: bool = True
    shuffles_lanes: bool = False
    dots: tuple[Dot, ...] = (FLOATS, BYTE_WEIGHTS, SHORTS, WORDS)

    def window_dots(self, input_type: str, pixels: int) -> list[WindowDot]:
        if pixels == 1:
            return [WindowDot(input_type, rows=1, columns=4)]
        return [WindowDot(input_type, rows=2, columns=2)]
