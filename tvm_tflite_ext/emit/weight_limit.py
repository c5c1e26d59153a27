"""What a model cannot be made into, once its weights are more than a linker can put in one file."""

from collections.abc import Collection

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.targets import systems
from tvm_tflite_ext.targets.target import Target

# The files that a user takes away on their own.
_SELF_CONTAINED = {
    names.SHARED_LIBRARY: "a shared library",
    names.STATIC_LIBRARY: "a static library",
    names.RUNNER: "a runner",
}


def check_weight_limit(weight_bytes: int, target: Target, wanted: Collection[str]) -> None:
    """Refuse the model if it needs weights.bin, and the target or a wanted file cannot use that."""
    if weight_bytes <= limits.LINKED_WEIGHT_BYTES:
        return
    problem = f"the model has {weight_bytes:,} bytes of weights"
    limit = f"holds at most {limits.LINKED_WEIGHT_BYTES:,}"
    if target.system is not systems.LINUX or target.arm32:
        remedy = "larger models need a 64-bit Linux target"
        raise UnsupportedModelError(
            f"{problem}, but a library for {target.triple} {limit}; {remedy}"
        )
    for name, kind in _SELF_CONTAINED.items():
        if name in wanted:
            remedy = "compile it to a package (.tar), which keeps the weights beside the library"
            raise UnsupportedModelError(f"{problem}, but {kind} {limit}; {remedy}")
