"""An interface as C, in the terms of c/tables.h: its signatures, their sizes, and its states."""

from collections.abc import Sequence

from tvm_tflite_ext.base import dtypes, sizes
from tvm_tflite_ext.emit.c_syntax import block, braces, float_literal, literal, table
from tvm_tflite_ext.emit.interface import Wiring
from tvm_tflite_ext.emit.plan_c import reset_c, size_c, slot_c
from tvm_tflite_ext.runtime.manifest import InputAxis, SignatureInfo, TensorInfo


def definitions(wiring: Wiring) -> str:
    """Defines `signatures`, `states` and `shape_messages`. The plan must be defined before."""
    sections: list[list[str]] = []
    rows: list[str] = []
    messages: list[str] = []
    for number, signature in enumerate(wiring.interface.signatures):
        rows.append(_signature_row(number, signature, first_message=len(messages)))
        messages += [f"input {tensor.name!r} must be {tensor}" for tensor in signature.inputs]
        tie_checks = []
        for first, other in signature.ties():
            status = f"MODEL_WRONG_SHAPE - {len(messages)}"
            tie_checks.append(f"if ({_given(first)} != {_given(other)}) return {status};")
            messages.append(f"{first} and {other} must have the same size")
        taking = [*tie_checks, *_storing_sizes(number, wiring), "return 0;"]
        sections += [
            _tensor_table(f"inputs_{number}", signature.inputs),
            _tensor_table(f"outputs_{number}", signature.outputs),
            _quantization_table(f"input_quantizations_{number}", signature.inputs),
            _quantization_table(f"output_quantizations_{number}", signature.outputs),
            block(f"TAKE_SIZES(take_sizes_{number})", taking),
            block(f"GIVE_SIZES(give_sizes_{number})", _giving_sizes(signature, wiring)),
        ]
    sections += [
        table("struct signature signatures", rows),
        table("char *const shape_messages", map(literal, messages), end="0"),
        *_states(wiring),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections)


def _tensor_table(name: str, tensors: Sequence[TensorInfo]) -> list[str]:
    return table(f"model_tensor_info {name}", map(_tensor_row, tensors), end="{0}")


def _tensor_row(tensor: TensorInfo) -> str:
    alias = tensor.aliases[0] if tensor.aliases else tensor.name
    texts = map(literal, (tensor.name, alias, tensor.dtype))
    bounds = (tensor.smallest_shape, tensor.largest_shape)
    shapes = [f"(const int[]){braces(shape)}" for shape in bounds]
    rank, element_bytes = len(tensor.shape), dtypes.item_size(tensor.dtype)
    return braces([*texts, rank, int(tensor.varies), *shapes, element_bytes, tensor.bytes])


def _quantization_table(name: str, tensors: Sequence[TensorInfo]) -> list[str]:
    return table(f"model_quantization {name}", map(_quantization_row, tensors), end="{0}")


def _quantization_row(tensor: TensorInfo) -> str:
    if not tensor.scales:
        return "{0}"
    scales = f"(const float[]){braces(map(float_literal, tensor.scales))}"
    zero_points = f"(const int[]){braces(tensor.zero_points)}"
    return braces([len(tensor.scales), tensor.axis, scales, zero_points])


def _signature_row(number: int, signature: SignatureInfo, first_message: int) -> str:
    counts = len(signature.inputs), len(signature.outputs)
    info = braces([literal(signature.key), *counts, f"inputs_{number}", f"outputs_{number}"])
    functions = [f"{name}_{number}" for name in ("take_sizes", "entry", "give_sizes")]
    quantizations = [f"{side}_quantizations_{number}" for side in ("input", "output")]
    return braces([info, *functions, first_message, *quantizations])


def _given(axis: InputAxis) -> str:
    return f"GIVEN({axis.input}, {axis.axis})"


def _storing_sizes(number: int, wiring: Wiring) -> list[str]:
    axes = wiring.interface.signatures[number].first_axes()
    lines = [f"{slot_c(symbol, wiring.plan)} = {_given(axis)};" for symbol, axis in axes.items()]
    if not wiring.cleared[number]:
        return lines

    last_sizes = f"(int *)(workspace + {wiring.last_sizes_offsets[number]})"
    given = f"(const int[]){braces(map(_given, axes.values()))}"
    lines.append(f"int is_resized = replace_sizes({last_sizes}, {given}, {len(axes)});")
    offered = list(wiring.interface.states)
    for key in wiring.cleared[number]:
        condition = "is_resized"
        if key in offered:
            condition = f"!take_mark(workspace, {offered.index(key)}) && is_resized"
        lines.append(f"if ({condition}) {reset_c(wiring.plan.resets[key])}")
    return lines


def _giving_sizes(signature: SignatureInfo, wiring: Wiring) -> list[str]:
    return [
        f"if (shapes[{index}]) shapes[{index}][{axis}] = {size_c(size, wiring.plan)};"
        for index, tensor in enumerate(signature.outputs)
        for axis, size in enumerate(tensor.shape)
        if isinstance(size, sizes.Varying)
    ]


def _states(wiring: Wiring) -> list[list[str]]:
    functions, rows = [], []
    for index, (key, state) in enumerate(wiring.interface.states.items()):
        reset = wiring.plan.resets[key]
        functions.append(f"RESET(reset_{index}) {{ {reset_c(reset)} }}")
        rows.append(braces([_tensor_row(state), reset.target.offset, f"reset_{index}"]))
    return [functions, table("struct state states", rows)]
