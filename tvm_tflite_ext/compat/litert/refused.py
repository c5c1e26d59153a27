"""The parts of LiteRT's module that load its native plugins, which a compiled model cannot use."""

from collections.abc import Mapping, Sequence
from typing import Any

from tvm_tflite_ext.compat.litert.interpreter import NO_DELEGATES, Interpreter

# We have converters for the operators that it adds.
_GENAI_REGISTERER = "GenAIOpsRegisterer"


class Delegate:
    def __init__(self, library: str, options: Mapping[str, object] | None = None) -> None:
        raise ValueError(f"Failed to load delegate from {library}: {NO_DELEGATES}")


def load_delegate(library: str, options: Mapping[str, object] | None = None) -> Delegate:
    return Delegate(library, options)


class InterpreterWithCustomOps(Interpreter):
    def __init__(
        self, custom_op_registerers: Sequence[object] | None = None, **kwargs: Any
    ) -> None:
        for registerer in custom_op_registerers or ():
            name = str(getattr(registerer, "__name__", registerer))
            if name.rpartition(".")[2] != _GENAI_REGISTERER:
                problem = f"Looking up symbol '{name}' failed: custom kernels cannot be compiled in"
                raise ValueError(f"{problem}; add a converter with @tvm_tflite_ext.converter")
        super().__init__(**kwargs)
