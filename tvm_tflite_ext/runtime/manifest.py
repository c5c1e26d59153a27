"""What a package says about itself. docs/package-format.md describes it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from tvm_tflite_ext.base import dtypes, limits, sizes
from tvm_tflite_ext.base.dtypes import FixedShape, Shape
from tvm_tflite_ext.base.errors import Blame
from tvm_tflite_ext.base.sizes import Size, Symbol
from tvm_tflite_ext.base.version import VERSION
from tvm_tflite_ext.runtime.origin import Origin

DEFAULT_MODULE_NAME = "model"

# The members of a package.
MANIFEST = "manifest.json"
HEADER = "model.h"
SHARED_LIBRARY = "model.so"
STATIC_LIBRARY = "model.a"
# The weights, if they are too large for the library.
WEIGHTS = "weights.bin"
RUNNER = "runner"
SERVER = "server"
# In the server's place, why it could not be built.
NO_SERVER = "no_server.txt"
WINDOWS_LIBRARY = "model.dll"
WINDOWS_EXPORTS = "model.def"
MACOS_LIBRARY = "model.dylib"
WASM_LIBRARY = "model.wasm"


def state_file(index: int) -> str:
    return f"state_{index}.npy"


@dataclass(frozen=True)
class TensorInfo:
    """An input, output or state. `aliases` are its names in the signature.

    Each size of an input is a number or one symbol, and those of a state are numbers. In a package
    for TVM's VM, a size of -1 is known only at run time.
    """

    name: str
    shape: Shape
    dtype: str
    aliases: tuple[str, ...] = ()
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()
    axis: int = 0
    # The axes of an input that the file leaves open, whatever they were compiled for.
    open_axes: tuple[int, ...] = ()

    @property
    def varies(self) -> bool:
        return not sizes.are_fixed(self.shape)

    @property
    def smallest_shape(self) -> FixedShape:
        return tuple(max(sizes.lowest(size), 0) for size in self.shape)

    @property
    def largest_shape(self) -> FixedShape:
        return tuple(map(_largest, self.shape))

    @property
    def bytes(self) -> int:
        """The most that it has in any run."""
        return sizes.capacity(sizes.product(self.shape)) * dtypes.item_size(self.dtype)

    def __str__(self) -> str:
        text = f"{self.dtype} {shape_text(self.shape)}"
        if len(self.scales) == 1:
            text += f", scale {self.scales[0]:.6g}, zero point {self.zero_points[0]}"
        return text


class InputAxis(NamedTuple):
    input: int
    name: str
    axis: int

    def __str__(self) -> str:
        return f"axis {self.axis} of input {self.name!r}"


class SignatureInfo(NamedTuple):
    """One way into a model. Its `key` is empty if the file gives it none."""

    key: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]

    @property
    def varies(self) -> bool:
        return any(tensor.varies for tensor in (*self.inputs, *self.outputs))

    def first_axes(self) -> dict[Symbol, InputAxis]:
        """Map each of the inputs' symbols to the axis where it first occurs."""
        first: dict[Symbol, InputAxis] = {}
        for symbol, axis in self._varying_axes():
            first.setdefault(symbol, axis)
        return first

    def ties(self) -> list[tuple[InputAxis, InputAxis]]:
        """The pairs of axes that must have the same size."""
        first = self.first_axes()
        pairs = [(first[symbol], axis) for symbol, axis in self._varying_axes()]
        return [(a, b) for a, b in pairs if a != b]

    def _varying_axes(self) -> Iterator[tuple[Symbol, InputAxis]]:
        for index, tensor in enumerate(self.inputs):
            for axis, size in enumerate(tensor.shape):
                for symbol in sizes.symbols_in(size):
                    yield symbol, InputAxis(index, tensor.name, axis)


class KernelInfo(TypedDict):
    """What a profile says about a kernel, apart from its time."""

    kernel: str
    operators: list[str]
    macs: int


class WeightsInfo(NamedTuple):
    """Where in a package the weights lie, so that an executor can use them in place."""

    member: str
    offset: int
    size: int


class Manifest(NamedTuple):
    """What a package is for, what it takes and gives, and how it was made."""

    module_name: str
    executor: str
    target: str
    architecture: str
    triple: str
    cpu: str
    # The names in /proc/cpuinfo of the features that the kernels may use.
    cpu_flags: tuple[str, ...]
    instruction_set: str
    rounding: str
    # The first is the default.
    signatures: tuple[SignatureInfo, ...]
    workspace_bytes: int
    live_tensor_bytes: int
    # For bare metal only.
    flash_bytes: int = 0
    # The texts of the run-time checks, by status from 1.
    messages: tuple[str, ...] = ()
    # By status, where the inputs are not to blame.
    blames: Mapping[int, Blame] = {}
    # Which of the VM's states hold that status, and the seed of random operators.
    status_state: int | None = None
    seed_state: int | None = None
    kernels: tuple[KernelInfo, ...] = ()
    written_by: str = VERSION
    # Those that a user can read and set.
    states: tuple[TensorInfo, ...] = ()
    # Whether anything outlives a run, and whether `states` leaves out some of that.
    has_state: bool = False
    has_unlisted_state: bool = False
    # Whether the library has `model_pool_set_stop`.
    can_be_stopped: bool = False
    # For bare metal only.
    stack_bytes: int = 0
    # None if the library can only read the weights that are linked into it.
    weights: WeightsInfo | None = None
    # What was asked for, and for "half" the type that float layers multiply in, if the CPU has one.
    precision: str = "full"
    half_type: str | None = None
    # In a library for several CPUs, the `cpu_flags` of each but the oldest.
    newer_cpu_flags: tuple[tuple[str, ...], ...] = ()
    # One for each signature.
    origins: tuple[Origin, ...] = ()

    def __repr__(self) -> str:
        return f"Manifest(target={self.target!r}, signatures={self.signatures})"

    @property
    def is_ranged(self) -> bool:
        """Whether any input takes more than one size."""
        return any(signature.first_axes() for signature in self.signatures)

    @property
    def is_bare_metal(self) -> bool:
        return "-none-" in self.triple

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self.signatures[0].inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self.signatures[0].outputs


def shape_text(shape: Iterable[Size]) -> str:
    """Write a shape in the notation of `input_shapes`, as [1, n=1..512]."""
    return f"[{', '.join(map(size_text, shape))}]"


def lone_symbol(size: Size) -> Symbol | None:
    """The symbol that the size is, if it is nothing more."""
    return next((each for each in sizes.symbols_in(size) if sizes.size_of(each) == size), None)


def size_text(size: Size) -> str:
    if not isinstance(size, sizes.Varying):
        return str(size)
    span = f"{max(sizes.lowest(size), 0)}..{_largest(size)}"
    symbol = lone_symbol(size)
    return f"{symbol.name}={span}" if symbol and symbol.name.isidentifier() else span


def _largest(size: Size) -> int:
    return min(sizes.capacity(size), limits.TENSOR_ELEMENTS)
