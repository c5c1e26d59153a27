"""STRIDED_SLICE: Python's slicing, with masks in place of its syntax."""

from dataclasses import dataclass

from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, integers, require
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.ops.movement.indexing import check_indices
from tvm_tflite_ext.convert.ops.movement.slicing import slice_from, vector_entry
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element, where


@dataclass(frozen=True)
class _Entry:
    """One of the comma-separated parts of a subscript."""

    node: Node
    position: int
    step: int

    def has(self, mask: str) -> bool:
        return bool(self.node.option(f"{mask}_mask") >> self.position & 1)

    @property
    def begin(self) -> int | None:
        return None if self.has("begin") else integers(self.node.input(1))[self.position]

    @property
    def end(self) -> int | None:
        return None if self.has("end") else integers(self.node.input(2))[self.position]

    @property
    def end_is_distance(self) -> bool:
        return bool(self.node.option("offset")) and not self.has("end")

    @property
    def moves_at_run_time(self) -> bool:
        """Whether the start depends on data, while the size does not."""
        has_fixed_size = self.has("shrink_axis") or self.end_is_distance
        return has_fixed_size and self.node.input(1).data is None and not self.has("begin")


@builtin("STRIDED_SLICE", inputs=4)
@each_part
def strided_slice(builder: Builder, node: Node) -> Value:
    x, begin, end, strides = node.inputs
    steps = integers(strides)
    fits = begin.size == end.size == len(steps) and all(steps)
    require(fits, "begin, end and non-zero strides must match in length")
    entries = [_Entry(node, position, step) for position, step in enumerate(steps)]
    sliced = sum(not entry.has("ellipsis") and not entry.has("new_axis") for entry in entries)
    require(sliced <= x.rank, f"it slices {sliced} axes of shape {list(x.shape)}")
    spare = x.rank - sliced
    slices: list[slice] = []
    shape: list[int] = []
    for entry in entries:
        axis = len(slices)
        if entry.has("ellipsis"):
            slices += [slice(None)] * spare
            shape += x.shape[axis : axis + spare]
            spare = 0
        elif entry.has("new_axis"):
            shape.append(1)
        else:
            if entry.moves_at_run_time:
                x = _cut_at_run_time(builder, x, axis, entry)
                slices.append(slice(None))
            else:
                slices.append(_constant_slice(x, axis, entry))
            if not entry.has("shrink_axis"):
                shape.append(len(range(x.shape[axis])[slices[axis]]))
    return builder.reshape(builder.slice(x, *slices), (*shape, *x.shape[len(slices) :]))


def _constant_slice(x: Value, axis: int, entry: _Entry) -> slice:
    extent = x.shape[axis]
    if entry.has("shrink_axis"):
        index = entry.begin or 0
        require(-extent <= index < extent, f"index {index} leaves axis {axis} of {list(x.shape)}")
        return slice(index, index + 1 or None)
    if not entry.end_is_distance:
        return slice(entry.begin, entry.end, entry.step)
    start = range(extent)[entry.begin :: entry.step].start
    picked = range(start, start + (entry.end or 0), entry.step)
    if not picked:
        return slice(0)
    # LiteRT would leave the surplus of its output unwritten.
    is_inside = picked[0] in range(extent) and picked[-1] in range(extent)
    require(is_inside, f"{entry.end} elements from {start} leave axis {axis} of {list(x.shape)}")
    return slice(start, picked.stop if picked.stop >= 0 else None, entry.step)


def _cut_at_run_time(builder: Builder, x: Value, axis: int, entry: _Entry) -> Value:
    begin, extent = entry.node.input(1), x.shape[axis]
    is_index = entry.has("shrink_axis")
    count = 1 if is_index else len(range(0, entry.end or 0, entry.step))

    def resolved(index: Element) -> Element:
        index = where(index < 0, index + extent, index)
        if is_index:
            return index
        return index.clamp(0, None) if entry.step > 0 else index.clamp(None, extent - 1)

    start = builder.map(resolved, vector_entry(builder, begin, entry.position))
    if count:
        reach = (count - 1) * entry.step
        require(abs(reach) < extent, f"{count} elements leave axis {axis} of {list(x.shape)}")
        lowest = builder.map(lambda first: first + reach, start) if reach < 0 else start
        check_indices(builder, lowest, extent - abs(reach), begin.name)
    return slice_from(builder, x, axis, start, count, entry.step)
