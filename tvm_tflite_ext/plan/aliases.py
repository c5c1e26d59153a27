"""Buffers that share memory: slices, the parts of a concatenation, and results made in place.

A buffer lies at a fixed offset in another, and all of its capacity fits there.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tvm_tflite_ext.base.sizes import are_fixed, fixed
from tvm_tflite_ext.ir.control import Loop, Scan
from tvm_tflite_ext.ir.liveness import Liveness
from tvm_tflite_ext.ir.primitives import Concatenate, Map, Scatter
from tvm_tflite_ext.ir.program import Buffer, Step


class Update(NamedTuple):
    """When a function ends, the memory that held `before` must hold `after`.

    States and the carried values of loops are both updated so.
    """

    before: Buffer
    after: Buffer


class Within(NamedTuple):
    """`offset` bytes into the memory of `root`."""

    root: Buffer
    offset: int


class Aliases:
    """Which buffers of a function share memory, and what is left to do once they do.

    `steps` lack the slices and concatenations that became free, and have a copy wherever one value
    is wanted in two places. Each of `outputs` is a root that these steps write. `late_updates` are
    those that cannot happen in place, and take a copy after the last step.
    """

    def __init__(
        self, steps: Sequence[Step], outputs: Sequence[Buffer], updates: Sequence[Update] = ()
    ) -> None:
        self.steps = list(steps)
        self._parents: dict[Buffer, Within] = {}
        self._written = {result for step in steps for result in step.results}
        # Buffers whose place is spoken for.
        self._claimed: set[Buffer] = set()

        self.outputs = [self._claim(output, ("output",)) for output in outputs]
        changes = [
            Update(before, self._claim(after, ("output",)))
            for before, after in updates
            if after is not before and after.size
        ]
        self._join_parts()
        self._drop_slices()
        self._reuse_operands(
            kept={*self.outputs, *(update.after for update in changes)},
            replaced={update.before for update in changes},
        )
        self.late_updates = self._update_in_place(changes)

    def locate(self, buffer: Buffer) -> Within:
        path, offset = [], 0
        while buffer in self._parents:
            path.append((buffer, offset))
            buffer, inner_offset = self._parents[buffer]
            offset += inner_offset
        # Shortening the path keeps long chains linear.
        for member, offset_in_member in path:
            self._parents[member] = Within(buffer, offset - offset_in_member)
        return Within(buffer, offset)

    def root(self, buffer: Buffer) -> Buffer:
        return self.locate(buffer).root

    def _claim(self, buffer: Buffer, sources: tuple[str, ...]) -> Buffer:
        """The buffer, if its writer can be told to put it anywhere, or else a copy."""
        is_free = buffer in self._written and buffer not in self._claimed
        if buffer.size and not is_free:
            copy = Buffer(buffer.shape, buffer.dtype)
            self.steps.append(Step(Map.copy((copy.size,), copy.dtype), [buffer], [copy], sources))
            buffer = copy
        self._claimed.add(buffer)
        return buffer

    def _join_parts(self) -> None:
        """The parts of a concatenation of one row are written straight into the whole."""
        steps, self.steps = self.steps, []
        for step in steps:
            if not _is_joinable(step):
                self.steps.append(step)
                continue
            whole, start = step.results[0], 0
            for part in step.operands:
                self._parents[self._claim(part, step.sources)] = Within(whole, start)
                start += part.bytes

    def _drop_slices(self) -> None:
        """A run of consecutive elements is read where it lies."""
        steps, self.steps = self.steps, []
        for step in steps:
            start = _slice_start(step)
            if start is None or step.results[0] in self._claimed:
                self.steps.append(step)
            else:
                whole = step.operands[0]
                self._parents[step.results[0]] = Within(whole, whole.bytes_of(start))

    def _reuse_operands(self, kept: set[Buffer], replaced: set[Buffer]) -> None:
        """A result takes the memory of an operand that nothing reads afterwards.

        A Scatter also takes that of a value which is `replaced` in the end, since it then costs
        only its updates. Another step would gain nothing, and might be in the new value's way.
        An output cannot move, so a Scatter's operand is written there in the first place.
        """
        last_read = Liveness(self.steps, self.root).last_read
        for time, step in enumerate(self.steps):
            for result in step.results:
                for root in self._overwritable_roots(step, result):
                    if last_read[root] != time:
                        continue
                    is_spare = root in self._written and root not in kept
                    is_scatter = isinstance(step.primitive, Scatter)
                    is_updated = is_scatter and root in replaced
                    if result in self.outputs and is_spare and is_scatter:
                        self._parents[root] = Within(result, 0)
                    elif result not in self._claimed and (is_spare or is_updated):
                        self._parents[result] = Within(root, 0)
                        last_read[root] = last_read.get(result, time)
                        break

    def _update_in_place(self, updates: Sequence[Update]) -> list[Update]:
        """Put each new value where the old one is, if that is dead by then. Returns the others."""
        liveness = Liveness(self.steps, self.root)

        def is_safe(before: Buffer, after: Buffer) -> bool:
            # That a value which grows still fits may be checked only after it is made.
            if after.bytes > before.bytes:
                return False
            read, written = liveness.last_read.get(before, -1), liveness.first_write[after]
            if read != written:
                return read < written
            step = self.steps[written]
            return after in step.results and before in self._overwritable_roots(step, after)

        safe = {update for update in updates if is_safe(*update)}
        for before, after in safe:
            self._parents[after] = Within(before, 0)
        return [update for update in updates if update not in safe]

    def _overwritable_roots(self, step: Step, result: Buffer) -> list[Buffer]:
        """The memory that a step reads, and that its result could replace as it goes."""
        operands = _consumed_in_step(step, result)
        if not operands:
            return []
        roots_read = [self.root(buffer) for buffer in step.reads]
        roots = []
        for operand in operands:
            root = self.root(operand)
            if root.bytes == operand.bytes == result.bytes and roots_read.count(root) == 1:
                roots.append(root)
        return roots


def _is_joinable(step: Step) -> bool:
    """Whether it concatenates one row, in which each part starts at a fixed place."""
    layout = step.primitive
    if not isinstance(layout, Concatenate) or layout.rows != 1 or not are_fixed(layout.widths[:-1]):
        return False
    # A part is then written before any guard that its size or the whole's relies on.
    has_own_widths = tuple(part.size for part in step.operands) == layout.widths
    return has_own_widths and sum(part.bytes for part in step.operands) <= step.results[0].bytes


def _slice_start(step: Step) -> int | None:
    """The first element, if the step only copies consecutive ones from a fixed place on."""
    function = step.primitive
    if not isinstance(function, Map) or not function.formula.is_copy or len(step.operands) != 1:
        return None
    (access,) = function.accesses
    if not access.is_dense(function.shape) or not are_fixed([access.offset]):
        return None
    start = fixed(access.offset)
    return start if start + step.results[0].capacity <= step.operands[0].capacity else None


def _consumed_in_step(step: Step, result: Buffer) -> list[Buffer]:
    """The operands of which each element is needed only for the same element of the result."""
    primitive = step.primitive
    if isinstance(primitive, Scatter):
        return step.operands[:1]
    if isinstance(primitive, Loop | Scan):
        position = step.results.index(result)
        is_carried = isinstance(primitive, Loop) or position > 0
        return [step.operands[position]] if is_carried else []
    if step.epilogue:
        shape = step.epilogue.shape
        reads = zip(step.extras, step.epilogue.accesses[1:], strict=True)
    elif isinstance(primitive, Map):
        shape = primitive.shape
        reads = zip(step.operands, primitive.accesses, strict=True)
    else:
        return []
    in_order = [operand for operand, access in reads if access.is_identity(shape, result.size)]
    return [operand for operand in in_order if operand.capacity == result.capacity]
