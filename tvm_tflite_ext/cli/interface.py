"""A model's inputs, outputs and states as the rows of a summary."""

import shlex
from collections.abc import Collection, Sequence
from typing import TypeAlias

from tvm_tflite_ext.runtime.manifest import SignatureInfo, TensorInfo, shape_text

Rows: TypeAlias = list[tuple[str, str]]

# In a list longer than this, tensors of one type and shape share a row.
_LONG_LIST = 8
_FEWEST_TO_SHARE = 3
# An example of a range goes at least this far.
_EXAMPLE_BOUND = 8


def signature_rows(signatures: Sequence[SignatureInfo]) -> Rows:
    rows = []
    for signature in signatures:
        if len(signatures) > 1:
            rows.append(("signature", signature.key))
        rows += tensor_rows("input", signature.inputs)
        rows += tensor_rows("output", signature.outputs)
    return rows


def tensor_rows(kind: str, infos: Sequence[TensorInfo]) -> Rows:
    alike: dict[str, list[int]] = {}
    for index, info in enumerate(infos):
        alike.setdefault(_form(info), []).append(index)
    rows = []
    for index, info in enumerate(infos):
        group = alike[_form(info)]
        if len(infos) <= _LONG_LIST or len(group) < _FEWEST_TO_SHARE:
            names = " or ".join((info.name, *info.aliases))
            rows.append((f"{kind} {index}", f"{names}: {info}"))
        elif index == group[0]:
            first, last = _short_name(info), _short_name(infos[group[-1]])
            rows.append((f"{len(group)} {kind}s", f"{first} to {last}: each {_form(info)}"))
    return rows


def open_size_rows(signatures: Sequence[SignatureInfo], given: Collection[str]) -> Rows:
    """The flag for the sizes that the file leaves open, unless `given` has shapes already."""
    examples = []
    for signature in signatures:
        prefix = f"{signature.key}/" if len(signatures) > 1 else ""
        open_inputs = [info for info in signature.inputs if info.open_axes]
        examples += [f"{prefix}{_short_name(info)}:[{_ranges(info)}]" for info in open_inputs]
    if given or not examples:
        return []
    flag = f"--input-shapes {shlex.quote(' '.join(examples))}"
    return [("open sizes", f"are fixed at the file's defaults; to let them vary, write {flag}")]


def _ranges(info: TensorInfo) -> str:
    sizes = list(map(str, info.shape))
    for axis in info.open_axes:
        sizes[axis] = f"1..{max(info.largest_shape[axis], _EXAMPLE_BOUND)}"
    return ",".join(sizes)


def _form(info: TensorInfo) -> str:
    return f"{info.dtype} {shape_text(info.shape)}"


def _short_name(info: TensorInfo) -> str:
    return (*info.aliases, info.name)[0]
