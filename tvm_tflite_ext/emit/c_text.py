"""The generated C: the public header, and the source that joins kernels, weights and the fixed files in c/."""

import hashlib
import string
from collections.abc import Iterator, Sequence
from importlib import resources

from tvm_tflite_ext.emit import plan_c
from tvm_tflite_ext.plan.plan import Plan
from tvm_tflite_ext.runtime.manifest import TensorInfo
from tvm_tflite_ext.targets.features import CHECKED
from tvm_tflite_ext.targets.target import Target

FILES = resources.files(__package__) / "c"
_PLAIN = frozenset((string.ascii_letters + string.digits + " _-.,:;()[]'=+").encode())


def literal(text: str) -> str:
    """A string literal in which nothing can end a string, comment or line."""
    return (
        '"'
        + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in text.encode())
        + '"'
    )


def _fill(template: str, **values: object) -> str:
    return string.Template((FILES / template).read_text()).substitute(values)


def _list(items: Sequence[object]) -> str:
    return f"{{{', '.join(map(str, items)) or 0}}}"


def _tensor_macros(prefix: str, tensors: Sequence[TensorInfo]) -> Iterator[str]:
    yield f"#define {prefix}_COUNT {len(tensors)}"
    yield f"#define {prefix}_SIZES {_list([tensor.bytes for tensor in tensors])}"
    for index, tensor in enumerate(tensors):
        fields = {
            "NAME": literal(tensor.name),
            "TYPE": literal(tensor.dtype),
            "RANK": len(tensor.shape),
            "SHAPE": _list(tensor.shape),
            "BYTES": tensor.bytes,
        }
        if len(tensor.scales) == 1:
            fields.update(SCALE=f"{tensor.scales[0]:.9e}f", ZERO_POINT=f"({tensor.zero_points[0]})")
        elif tensor.scales:
            fields.update(
                SCALES=_list([f"{scale:.9e}f" for scale in tensor.scales]),
                ZERO_POINTS=_list(tensor.zero_points),
                AXIS=tensor.axis,
            )
        yield from (
            "",
            *(f"#define {prefix}_{index}_{key} {value}" for key, value in fields.items()),
        )


def header(
    name: str,
    target: Target,
    workspace: int,
    kernels: int,
    inputs: Sequence[TensorInfo],
    outputs: Sequence[TensorInfo],
) -> str:
    upper = name.upper()
    tensors = "\n".join(
        [*_tensor_macros(f"{upper}_INPUT", inputs), "", *_tensor_macros(f"{upper}_OUTPUT", outputs)]
    )
    return _fill(
        "model.h.in",
        name=name,
        NAME=upper,
        workspace=workspace,
        kernels=kernels,
        tensors=tensors,
        threads=int(not target.is_bare_metal),
    )


def source(name: str, target: Target, plan: Plan) -> str:
    needed = {} if target.is_bare_metal else CHECKED.get(target.architecture, {})
    return _fill(
        "model.c.in",
        name=name,
        weights_hash=hashlib.sha256(plan.weights).hexdigest(),
        scratch=plan.scratch_bytes,
        features="".join(
            f"NEEDS({literal(key)}, {f.word}, {f.bit}) "
            for key, f in needed.items()
            if key in target.features
        ),
        plan=plan_c.definitions(plan),
        messages="".join(f"\n  {literal(message)}," for message in plan.messages),
    )
