"""Inline assembly for the Cortex-M, whose innermost loops need every register.

LLVM spills in such loops when it schedules them itself, and never forms a load of several words.
"""

import re
from collections.abc import Iterator, Sequence

from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.assembly import imported
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.memory import Place
from tvm_tflite_ext.kernels.language.types import Bundle, Expr

_REGISTER = re.compile(r"\b(?:[rq]\d+|lr)\b")


class Block:
    """Instructions over named registers. They may read memory, and must not write any."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        # By register: the type in LLVM of the value that it starts with, and that value.
        self._given: dict[str, tuple[str, Expr]] = {}

    def give(self, register: str, word: Expr) -> None:
        self._given[register] = ("i32", word)

    def point(self, register: str, place: Place) -> None:
        self._given[register] = ("ptr", place.memory.address(place.start))

    def emit(self, instruction: str, *operands: str) -> None:
        self._lines.append(f"{instruction} {', '.join(operands)}")

    def load(self, instruction: str, target: str, pointer: str, size: int) -> None:
        """Moves the pointer on by `size` bytes."""
        self.emit(instruction, target, f"[{pointer}]", f"#{size}")

    def load_words(self, targets: Sequence[str], pointer: str) -> None:
        """Aligned words, into registers with rising numbers. Moves the pointer past them."""
        if len(targets) == 1:
            self.load("ldr", targets[0], pointer, 4)
        else:
            self.emit("ldm", f"{pointer}!", f"{{{', '.join(targets)}}}")

    def repeat(self, count: int, most_unrolled: int, counter: str) -> Iterator[None]:
        """Yields for each copy of a body that is to run `count` times. A block has one loop."""
        # What whole turns leave over is written out once more, so a divisor is best.
        lengths = range(most_unrolled, most_unrolled // 2, -1)
        per_turn = min(lengths, key=lambda length: count % length)
        turns, rest = divmod(count, per_turn)
        if turns < 2 or count <= most_unrolled:
            rest = count
        else:
            self.give(counter, v.const(turns, "int32"))
            self.emit("1:")
            yield from (None for _ in range(per_turn))
            self.emit("subs", counter, "#1")
            self.emit("bne", "1b")
        yield from (None for _ in range(rest))

    def run(self, code: Code, results: Sequence[str]) -> Bundle:
        """The last values of these registers, as int32."""
        # LLVM takes a register that is only an input to keep its value.
        written = list(dict.fromkeys([*results, *self._given]))
        text = "\\0A\\09".join(self._lines)
        spoiled = sorted(set(_REGISTER.findall(" ".join(self._lines))) - set(written))
        constraints = [f"={{{register}}}" for register in written]
        constraints += (str(written.index(register)) for register in self._given)
        # Unless memory counts as spoiled, LLVM's scheduler moves earlier stores past the block.
        constraints += (f"~{{{register}}}" for register in (*spoiled, "cc", "memory"))

        types = {register: kind for register, (kind, _) in self._given.items()}
        parameters = ", ".join(f"{kind} %{register}" for register, kind in types.items())
        outputs = f"{{{', '.join(types.get(register, 'i32') for register in written)}}}"
        block = f'asm "{text}", "{",".join(constraints)}"({parameters})'
        vector, words = f"<{len(results) + 1} x i32>", "poison"
        lines = [
            f"define {vector} @NAME({parameters}) alwaysinline {{",
            f"%all = call {outputs} {block} nounwind willreturn memory(read)",
        ]
        for lane in range(len(results)):
            lines.append(f"%word{lane} = extractvalue {outputs} %all, {lane}")
            lines.append(f"%to{lane} = insertelement {vector} {words}, i32 %word{lane}, i32 {lane}")
            words = f"%to{lane}"
        lines.append(f"ret {vector} {words} }}")

        arguments = [value for _, value in self._given.values()]
        # TIR has no vector of one lane, so there is always one to spare.
        dtype = v.vector_type("int32", len(results) + 1)
        joined = code.inline(imported("\n".join(lines), dtype, arguments))
        return code.let_all(v.split(joined, 1)[:-1])


def instruction(code: Code, name: str, *words: Expr) -> Expr:
    """One that computes a word from words, and that LLVM has no intrinsic for."""
    parameters = ", ".join(f"i32 %word{number}" for number in range(len(words)))
    operands = ", ".join(f"${number}" for number in range(len(words) + 1))
    block = f'asm "{name} {operands}", "=r{",r" * len(words)}"({parameters})'
    lines = [
        f"define i32 @NAME({parameters}) alwaysinline {{",
        f"%result = call i32 {block} nounwind willreturn memory(none)",
        "ret i32 %result }",
    ]
    return code.inline(imported("\n".join(lines), "int32", words))
