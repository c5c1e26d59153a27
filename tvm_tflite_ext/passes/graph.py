"""Who writes and who reads each buffer of a function, kept true while a pass rewrites it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

from tvm_tflite_ext.ir.machine import Machine
from tvm_tflite_ext.ir.program import Buffer, Function, Step


class NotFusedError(Exception):
    """A pass raises this to leave a step as it is. The message says why, for the user."""


class Uses:
    """A pass that is shown one step at a time finds the `machine` here too."""

    def __init__(self, function: Function, machine: Machine) -> None:
        self._function = function
        self.machine = machine
        self.writer = {result: step for step in function.steps for result in step.results}
        # The function's caller counts as the reader None.
        self._readers: dict[Buffer, Counter[Step | None]] = defaultdict(Counter)
        for step in function.steps:
            self._count(step, step.reads, 1)
        self._count(None, function.results, 1)
        self._inserted: dict[Step, list[Step]] = defaultdict(list)
        # For a pass to note the steps that it has seen, by what they compute.
        self.seen: dict[Hashable, Step] = {}

    def only_reader(self, buffer: Buffer) -> Step | None:
        readers = self._readers[buffer]
        return next(iter(readers)) if len(readers) == 1 else None

    def readers(self, buffer: Buffer) -> list[Step]:
        return [reader for reader in self._readers[buffer] if reader]

    def inner_readers(self, buffer: Buffer) -> list[Step]:
        """The steps that read it, or none if the function's caller does too."""
        return [] if None in self._readers[buffer] else self.readers(buffer)

    def replace(self, step: Step, new: Step) -> None:
        """`step` becomes `new`, which has the same results. What nobody reads any more dies."""
        read_before = step.reads
        self._count(step, new.reads, 1)
        self._count(step, read_before, -1)
        vars(step).update(vars(new))
        self._function.unfused.pop(step, None)
        self.release(read_before)

    def insert_before(self, step: Step, new: Step) -> None:
        """Something must come to read its results."""
        self._inserted[step].append(new)
        self.writer.update(dict.fromkeys(new.results, new))
        self._count(new, new.reads, 1)

    def redirect(self, old: Buffer, new: Buffer) -> None:
        """The steps that read `old` read `new`, which is written earlier, in its place."""
        for reader, count in list(self._readers[old].items()):
            if reader is not None:
                reader.operands = [new if each is old else each for each in reader.operands]
                reader.extras = [new if each is old else each for each in reader.extras]
                self._count(reader, [old], -count)
                self._count(reader, [new], count)
        self.release([old])

    def release(self, buffers: Iterable[Buffer]) -> None:
        """The writers of these die if nobody reads their results, and so on backwards."""
        pending = list(buffers)
        while pending:
            writer = self.writer.get(pending.pop())
            if writer is None or any(self._readers[result] for result in writer.results):
                continue
            for result in writer.results:
                del self.writer[result]
            self._count(writer, writer.reads, -1)
            pending += writer.reads

    def is_alive(self, step: Step) -> bool:
        return step.is_guard or any(result in self.writer for result in step.results)

    def sweep(self) -> None:
        """Put the inserted steps into the function, and take the dead ones out."""
        steps = []
        for step in self._function.steps:
            steps += [*self._inserted.pop(step, []), step]
        self._function.steps = [step for step in steps if self.is_alive(step)]

    def _count(self, reader: Step | None, buffers: Iterable[Buffer], change: int) -> None:
        for buffer in buffers:
            readers = self._readers[buffer]
            readers[reader] += change
            if not readers[reader]:
                del readers[reader]


def merged_sources(producer: Step, consumer: Step) -> tuple[str, ...]:
    return tuple(dict.fromkeys(producer.sources + consumer.sources))
