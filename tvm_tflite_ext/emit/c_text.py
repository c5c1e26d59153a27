"""The generated C: the public header, and the source that joins kernels, weights and the fixed files in c/."""

import hashlib
import string
from collections.abc import Iterator, Sequence
from importlib import resources

from tvm_tflite_ext.base.arithmetic import aligned
from tvm_tflite_ext.ir.primitives import STATUS
from tvm_tflite_ext.ir.program import State
from tvm_tflite_ext.plan.schedule import Schedule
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


def state_bytes(states: Sequence[State]) -> int:
    """Each state has its value and, beside it, the place where a run leaves the next."""
    return sum(2 * aligned(state.initial.nbytes) for state in states)


def source(
    name: str,
    target: Target,
    schedule: Schedule,
    main: str,
    counts: tuple[int, int],
    states: Sequence[State],
) -> str:
    inputs, outputs = (
        [f"{side}[{i}]" for i in range(count)]
        for side, count in zip(("inputs", "outputs"), counts, strict=True)
    )
    reset, carry, status, offset = [], [], "0", 0
    for state in states:
        size = state.initial.nbytes
        inputs.append(f"workspace + {offset}")
        outputs.append(f"workspace + {offset + aligned(size)}")
        reset.append(
            f"COPY({inputs[-1]}, WEIGHTS + {schedule.weights.offset(state.initial)}, {size});"
        )
        if state.key == STATUS:
            status = f"*(int *)({outputs[-1]})"
        else:
            carry.append(f"COPY({inputs[-1]}, {outputs[-1]}, {size});")
        offset += 2 * aligned(size)
    needed = {} if target.is_bare_metal else CHECKED.get(target.architecture, {})
    return _fill(
        "model.c.in",
        name=name,
        weights_hash=hashlib.sha256(schedule.weights.content()).hexdigest(),
        scratch=schedule.scratch_bytes,
        features="".join(
            f"NEEDS({literal(key)}, {f.word}, {f.bit}) "
            for key, f in needed.items()
            if key in target.features
        ),
        prototypes="\n".join(
            f"HIDDEN int {kernel}({'void *, ' * (len(function.params) - 2)}int, int);"
            for kernel, function in schedule.kernels.functions.items()
        ),
        step_functions="\n".join(schedule.step_functions),
        step_table="\n  ".join(schedule.step_table),
        program_functions="\n".join(schedule.program_functions),
        messages="".join(
            f"\n  {literal(message)}," for state in states for message in state.messages
        ),
        reset="\n  ".join(reset),
        main=main,
        inputs=", ".join(inputs) or 0,
        outputs=", ".join(outputs),
        arena=offset,
        carry="\n  ".join(carry),
        status=status,
    )
