"""A library's public header."""

from collections.abc import Mapping, Sequence

from tvm_tflite_ext.emit import exports
from tvm_tflite_ext.emit.c_syntax import braces, fill, float_literal, literal
from tvm_tflite_ext.emit.interface import Wiring
from tvm_tflite_ext.runtime.manifest import SignatureInfo, TensorInfo

_INTERNAL_NAME = "model"


def header(name: str, wiring: Wiring, stack_bytes: int) -> str:
    renames = "".join(f"#define {a} {b}\n" for a, b in exports.own_names(name, wiring).items())
    wrappers = fill("const.h.in", name=name, NAME=name.upper())
    return _declarations(name, wiring, stack_bytes, renames, f"\n{wrappers}")


def internal_header(wiring: Wiring) -> str:
    """Write the header for the files of c/. It calls no function, since names.h renames them."""
    return _declarations(_INTERNAL_NAME, wiring, stack_bytes=0, renames="", wrappers="")


def _declarations(name: str, wiring: Wiring, stack_bytes: int, renames: str, wrappers: str) -> str:
    prefix = name.upper()
    signatures = wiring.interface.signatures
    paragraphs = _signature_macros(prefix, signatures[0])
    if len(signatures) > 1:
        for index, signature in enumerate(signatures):
            own_prefix = f"{prefix}_SIGNATURE_{index}"
            paragraphs.append(_defines(own_prefix, {"KEY": literal(signature.key)}))
            paragraphs += _signature_macros(own_prefix, signature)
    for index, (key, state) in enumerate(wiring.interface.states.items()):
        facts = _facts(state)
        if wiring.is_minimal:
            facts["OFFSET"] = wiring.plan.states[key].offset
        paragraphs.append(_defines(f"{prefix}_STATE_{index}", facts))
    return fill(
        "model.h.in",
        fingerprint=f"0x{wiring.fingerprint:08X}u",
        renames=renames,
        stack=f"#define {prefix}_STACK_BYTES {stack_bytes}\n" if stack_bytes else "",
        name=name,
        NAME=prefix,
        workspace=wiring.workspace_bytes,
        kernels=len(list(wiring.plan.calls())),
        threads=int(wiring.target.system.has_threads),
        state=int(bool(wiring.plan.resets)),
        weights=int(wiring.links_weights),
        minimal=int(wiring.is_minimal),
        signatures=len(signatures),
        states=len(wiring.interface.states),
        tensors="\n\n".join(paragraphs),
        wrappers=wrappers,
    )


def _signature_macros(prefix: str, signature: SignatureInfo) -> list[str]:
    inputs = _side_macros(f"{prefix}_INPUT", signature.inputs)
    outputs = _side_macros(f"{prefix}_OUTPUT", signature.outputs)
    return [*inputs, *outputs]


def _side_macros(prefix: str, tensors: Sequence[TensorInfo]) -> list[str]:
    """A paragraph for all inputs or all outputs, then one for each."""
    summary = {"COUNT": len(tensors), "SIZES": braces(tensor.bytes for tensor in tensors)}
    each = [_defines(f"{prefix}_{index}", _facts(tensor)) for index, tensor in enumerate(tensors)]
    return [_defines(prefix, summary), *each]


def _facts(tensor: TensorInfo) -> dict[str, object]:
    facts: dict[str, object] = {
        "NAME": literal(tensor.name),
        "TYPE": literal(tensor.dtype),
        "RANK": len(tensor.shape),
        "SHAPE": braces(tensor.largest_shape),
        "BYTES": tensor.bytes,
    }
    if tensor.varies:
        facts["SMALLEST_SHAPE"] = braces(tensor.smallest_shape)
    if tensor.aliases:
        facts["ALIAS"] = literal(tensor.aliases[0])
    scales = list(map(float_literal, tensor.scales))
    if len(scales) == 1:
        facts.update(SCALE=scales[0], ZERO_POINT=f"({tensor.zero_points[0]})")
    elif scales:
        zero_points = braces(tensor.zero_points)
        facts.update(SCALES=braces(scales), ZERO_POINTS=zero_points, AXIS=tensor.axis)
    return facts


def _defines(prefix: str, values: Mapping[str, object]) -> str:
    return "\n".join(f"#define {prefix}_{key} {value}" for key, value in values.items())
