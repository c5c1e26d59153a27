"""What TVM's original tvmc offered and this package refuses, in commands and in scripts alike."""

from tvm_tflite_ext.base.errors import InvalidModelError, TargetError

REMOTE = (
    "there is no RPC; copy the package to the board, "
    "or build a stand-alone program with `compile --runner`"
)
TUNING = "kernels need no tuning; run `compile` directly"


def require_tflite(model_format: str | None) -> None:
    if model_format not in (None, "tflite"):
        raise InvalidModelError(
            f"only tflite models are supported, not {model_format!r}; convert the model first"
        )


def require_cpu(device: object) -> None:
    """`device` is a name, or one of TVM's devices."""
    if not str(device).startswith("cpu"):
        raise TargetError(f"models run on the cpu device only, not {str(device)!r}")
