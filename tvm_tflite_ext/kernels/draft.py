"""A kernel before its loops are written, which is enough to tell that it equals another."""

from collections.abc import Callable, Hashable

from tvm_tflite_ext.kernels.language.code import Code, Kernel


class Draft:
    """`choices` are all that `write` depends on besides the step's computation and its types.

    The `constants` are those packed so far. An equal kernel takes its own in their place.
    """

    def __init__(self, code: Code, write: Callable[[], None], choices: Hashable = None) -> None:
        self._code = code
        self._write = write
        self.choices = choices
        self.constants = code.set_constants_apart()

    def finish(self) -> Kernel:
        self._write()
        return self._code.finish()
