"""Where the buffers of one function live."""

from collections.abc import Hashable, Iterable, Mapping

from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.plan.memory import Arena, Block, Replaced, arrange
from tvm_tflite_ext.plan.plan import Allocation, Overlap, Place, Region
from tvm_tflite_ext.plan.tensors import Tensors
from tvm_tflite_ext.plan.weights import Weights


class Frame:
    """First each step may `reserve` memory of its own. After `settle`, everything has a place.

    Inputs, outputs, constants and the buffers that `homes` names live outside the arena.
    """

    def __init__(self, tensors: Tensors, homes: Mapping[Buffer, Place], weights: Weights) -> None:
        self._aliases = aliases = tensors.aliases
        self._weights = weights
        self._homes = dict(homes)
        ends = (Region.OUTPUT, aliases.outputs), (Region.INPUT, tensors.function.inputs)
        for region, buffers in ends:
            for index, buffer in enumerate(buffers):
                self._homes[buffer] = Place(region, 0, buffer.bytes, index)
        self._times = {step: time for time, step in enumerate(aliases.steps)}
        self._duration = len(aliases.steps) + len(aliases.late_updates)
        lifetimes = tensors.lifetimes.items()
        self._blocks: dict[Hashable, Block] = {
            root: Block(**vars(life)) for root, life in lifetimes
        }
        self._leads: dict[Step, int] = {}
        self._arena = Arena({}, 0)

    def reserve(self, step: Step, size: int) -> None:
        if size:
            self._blocks[step] = Block(size, self._times[step], self._times[step])

    def allow_overlap(self, step: Step, lead: int | None) -> None:
        """The result may start `lead` bytes before a first operand that only this read needs."""
        if lead is None:
            return
        source, source_offset = self._aliases.locate(step.operands[0])
        target, target_offset = self._aliases.locate(step.results[0])
        if source not in self._blocks or target not in self._blocks:
            return
        is_read_once = [self._aliases.root(buffer) for buffer in step.reads].count(source) == 1
        is_handover = self._blocks[source].last == self._blocks[target].first == self._times[step]
        if is_read_once and is_handover:
            self._blocks[target].replaces = Replaced(source, lead + target_offset - source_offset)
            self._leads[step] = lead

    def settle(self) -> None:
        self._arena = arrange(self._blocks, self._duration)

    @property
    def arena_bytes(self) -> int:
        return self._arena.size

    def overlap(self, step: Step) -> Overlap | None:
        """If the step's result did come to lie on the memory of its operand."""
        if step not in self._leads:
            return None
        buffers = step.operands[0], step.results[0]
        source, target = self.places(map(self._aliases.root, buffers))
        if not source.overlaps(target):
            return None
        return Overlap(self.place(step.operands[0]), self.place(step.results[0]), self._leads[step])

    def place(self, buffer: Buffer) -> Place:
        root, offset = self._aliases.locate(buffer)
        if root.is_constant:
            whole = self._weights.add(root)
        elif root in self._homes:
            whole = self._homes[root]
        else:
            whole = self.in_arena(root)
        return whole.part(offset, buffer.bytes)

    def places(self, buffers: Iterable[Buffer]) -> tuple[Place, ...]:
        return tuple(map(self.place, buffers))

    def allocations(self) -> tuple[Allocation, ...]:
        return tuple(
            Allocation(self.in_arena(key), block.first, block.last)
            for key, block in self._blocks.items()
        )

    def in_arena(self, key: Hashable) -> Place:
        """The place of a buffer, or of what a step has reserved. It is empty if they need none."""
        if key not in self._blocks:
            return Place(Region.ARENA, 0, 0)
        return Place(Region.ARENA, self._arena.offsets[key], self._blocks[key].size)
