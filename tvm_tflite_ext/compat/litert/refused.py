"""The parts of LiteRT's module that load its native plugins, which a compiled model cannot use."""

from collections.abc import Mapping, Sequence
from typing import Any

from tvm_tflite_ext.compat.litert.interpreter import NO_DELEGATES, Interpreter


class Delegate:
    def __init__(self, library: str, options: Mapping[str, object] | None = None) -> None:
        raise ValueError(f"Failed to load delegate from {library}: {NO_DELEGATES}")


def load_delegate(library: str, options: Mapping[str, object] | None = None) -> Delegate:
    return Delegate(library, options)


class InterpreterWithCustomOps(Interpreter):
    def __init__(
        self, custom_op_registerers: Sequence[object] | None = None, **kwargs: Any
    ) -> None:
        if custom_op_registerers:
            remedy = "add a converter with @tvm_tflite_ext.converter"
            raise ValueError(f"LiteRT's custom kernels cannot be compiled in; {remedy}")
        super().__init__(**kwargs)
