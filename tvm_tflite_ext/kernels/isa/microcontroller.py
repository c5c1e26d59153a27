"""A Cortex-M without extensions, such as the M0+ and the M3. Nothing here needs aligned data."""

from dataclasses import dataclass
from typing import ClassVar

from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.isa.window_dot import WindowDot


@dataclass(frozen=True)
class Microcontroller(Isa):
    is_microcontroller: ClassVar[bool] = True

    def depthwise_dot(self) -> Dot | None:
        """Loads widen bytes at no cost."""
        return Dot(self.lanes, "int16", "int8", "int32", temporaries=2)

    def window_dots(self, input_type: str, pixels: int) -> list[WindowDot]:
        if pixels == 1:
            return [WindowDot(input_type, rows=1, columns=4)]
        return [WindowDot(input_type, rows=2, columns=2)]
