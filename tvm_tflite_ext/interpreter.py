"""Import this in place of `ai_edge_litert.interpreter` or `tflite_runtime.interpreter`."""

from tvm_tflite_ext.base.garbage import long_lived

# Every start waits for these imports, which leave no garbage.
with long_lived():
    from tvm_tflite_ext.compat.litert.interpreter import (
        Interpreter,
        OpResolverType,
        SignatureRunner,
    )
    from tvm_tflite_ext.compat.litert.refused import (
        Delegate,
        InterpreterWithCustomOps,
        load_delegate,
    )

__all__ = [
    "Delegate",
    "Interpreter",
    "InterpreterWithCustomOps",
    "OpResolverType",
    "SignatureRunner",
    "load_delegate",
]
