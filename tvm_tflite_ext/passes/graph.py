"""Who writes and who reads each buffer of a function, kept true while a pass rewrites it."""

from collections import Counter, defaultdict

from tvm_tflite_ext.ir.program import Buffer, Function, Step


class Uses:
    def __init__(self, function: Function) -> None:
        self._function = function
        self.writer = {result: step for step in function.steps for result in step.results}
        self._readers: dict[Buffer, Counter[Step | None]] = defaultdict(Counter)
        for step in function.steps:
            self._count(step, step.reads, 1)
        self._count(None, function.results, 1)

    def _count(self, step: Step | None, buffers: list[Buffer], change: int) -> None:
        for buffer in buffers:
            self._readers[buffer][step] += change
            if not self._readers[buffer][step]:
                del self._readers[buffer][step]

    def only_reader(self, buffer: Buffer) -> Step | None:
        readers = self._readers[buffer]
        return next(iter(readers)) if len(readers) == 1 else None

    def replace(self, step: Step, new: Step) -> None:
        """`step` becomes `new` where it stands. What nobody reads any more is dropped."""
        before = step.reads
        self._count(step, new.reads, 1)
        self._count(step, before, -1)
        vars(step).update(vars(new))
        self.release(before)

    def release(self, buffers: list[Buffer]) -> None:
        pending = list(buffers)
        while pending:
            writer = self.writer.get(pending.pop())
            if writer and not any(self._readers[result] for result in writer.results):
                for result in writer.results:
                    del self.writer[result]
                self._count(writer, writer.reads, -1)
                pending += writer.reads

    def is_alive(self, step: Step) -> bool:
        return any(result in self.writer for result in step.results)

    def sweep(self) -> None:
        self._function.steps = [step for step in self._function.steps if self.is_alive(step)]
