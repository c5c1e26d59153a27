"""The generated C: the public header, and the source that joins a plan to the fixed files in c/."""

import hashlib
import string
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import NamedTuple

from tvm_tflite_ext.base.arithmetic import ALIGNMENT
from tvm_tflite_ext.emit import plan_c
from tvm_tflite_ext.plan.plan import Plan
from tvm_tflite_ext.runtime.manifest import SignatureInfo, TensorInfo
from tvm_tflite_ext.targets.target import Target

FILES = resources.files(__package__) / "c"
_PLAIN_BYTES = frozenset((string.ascii_letters + string.digits + " _-.,:;()[]'=+").encode())


class Interface(NamedTuple):
    """A signature for each of a program's functions, and the states to offer, by their keys."""

    signatures: Sequence[SignatureInfo]
    states: Mapping[str, TensorInfo]


def workspace_bytes(plan: Plan) -> int:
    """Never 0, since C has no empty arrays."""
    return max(plan.workspace_bytes, ALIGNMENT)


def header(name: str, target: Target, plan: Plan, interface: Interface) -> str:
    tensors = interface.signatures[0]
    prefix = name.upper()
    inputs = _side_macros(f"{prefix}_INPUT", tensors.inputs)
    outputs = _side_macros(f"{prefix}_OUTPUT", tensors.outputs)
    return _fill(
        "model.h.in",
        name=name,
        NAME=prefix,
        workspace=workspace_bytes(plan),
        kernels=len(list(plan.calls())),
        threads=int(not target.is_bare_metal),
        state=int(bool(plan.states)),
        tensors="\n\n".join([*inputs, *outputs]),
    )


def source(target: Target, plan: Plan) -> str:
    needs = [
        f"NEEDS({_literal(name)}, {feature.word}, {feature.bit})"
        for name, feature in target.checked_features.items()
    ]
    return _fill(
        "model.c.in",
        weights_hash=hashlib.sha256(plan.weights).hexdigest(),
        scratch=plan.scratch_bytes,
        features=" ".join(needs),
        sizes_vary=int(plan_c.sizes_vary(plan)),
        plan=plan_c.definitions(plan),
        messages="".join(f"\n  {_literal(message)}," for message in plan.messages),
    )


def _side_macros(prefix: str, tensors: Sequence[TensorInfo]) -> list[str]:
    """A paragraph for all inputs or all outputs, then one for each."""
    summary = {"COUNT": len(tensors), "SIZES": _braces(tensor.bytes for tensor in tensors)}
    each = [_defines(f"{prefix}_{index}", _facts(tensor)) for index, tensor in enumerate(tensors)]
    return [_defines(prefix, summary), *each]


def _facts(tensor: TensorInfo) -> dict[str, object]:
    facts: dict[str, object] = {
        "NAME": _literal(tensor.name),
        "TYPE": _literal(tensor.dtype),
        "RANK": len(tensor.shape),
        "SHAPE": _braces(tensor.shape),
        "BYTES": tensor.bytes,
    }
    scales = [f"{scale:.9e}f" for scale in tensor.scales]
    if len(scales) == 1:
        facts.update(SCALE=scales[0], ZERO_POINT=f"({tensor.zero_points[0]})")
    elif scales:
        zero_points = _braces(tensor.zero_points)
        facts.update(SCALES=_braces(scales), ZERO_POINTS=zero_points, AXIS=tensor.axis)
    return facts


def _defines(prefix: str, values: dict[str, object]) -> str:
    return "\n".join(f"#define {prefix}_{key} {value}" for key, value in values.items())


def _braces(items: Iterable[object]) -> str:
    """An initializer, which in C cannot be empty."""
    listed = ", ".join(map(str, items)) or "0"
    return "{" + listed + "}"


def _literal(text: str) -> str:
    """A string literal in which nothing can end a string, comment or line."""
    escaped = (chr(byte) if byte in _PLAIN_BYTES else f"\\{byte:03o}" for byte in text.encode())
    return '"' + "".join(escaped) + '"'


def _fill(template: str, **values: object) -> str:
    return string.Template((FILES / template).read_text()).substitute(values)
