"""An interpreter's executors, and what its signatures want of them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from tvm_tflite_ext.base.dtypes import Array, FixedShape
from tvm_tflite_ext.base.errors import Blame, ExecutionError
from tvm_tflite_ext.runtime import input_shapes
from tvm_tflite_ext.runtime.executor import Executor
from tvm_tflite_ext.runtime.manifest import Manifest, SignatureInfo
from tvm_tflite_ext.runtime.package import Package


class Request(NamedTuple):
    """What one signature wants. A build may leave out one that is not in use."""

    input_shapes: Sequence[FixedShape]
    # The indices of the inner tensors that the program reads.
    kept: frozenset[int]
    is_in_use: bool
    has_run: bool


# By the signatures' keys. A first subgraph that no signature names has the key "".
Wanted: TypeAlias = Mapping[str, Request]


class Build(NamedTuple):
    manifest: Manifest
    executor: Executor
    # Of the states that are variable tensors.
    initial_values: Mapping[str, Array]

    @staticmethod
    def of(package: Package, threads: int) -> "Build":
        executor = package.executor(threads)
        names = (name for origin in package.manifest.origins for name in origin.variables.values())
        initial_values = {name: executor.get_state(name).view() for name in names}
        return Build(package.manifest, executor, initial_values)


def positions_in(manifest: Manifest) -> dict[str, int]:
    return {signature.key: position for position, signature in enumerate(manifest.signatures)}


def in_use(wanted: Wanted) -> Wanted:
    return {key: request for key, request in wanted.items() if request.is_in_use}


def serves(manifest: Manifest, wanted: Wanted) -> bool:
    positions = positions_in(manifest)
    for key, request in in_use(wanted).items():
        if key not in positions:
            return False
        outputs = {each.index for each in manifest.origins[positions[key]].outputs}
        signature = manifest.signatures[positions[key]]
        if not request.kept <= outputs or not _takes(signature, request.input_shapes):
            return False
    return True


def _takes(signature: SignatureInfo, shapes: Sequence[FixedShape]) -> bool:
    if not all(map(input_shapes.fits, shapes, signature.inputs)):
        return False
    return all(shapes[a.input][a.axis] == shapes[b.input][b.axis] for a, b in signature.ties())


class Builds(Protocol):
    def fitting(self, wanted: Wanted) -> Build:
        """Give a build that serves the signatures in use."""

    def remedy(self, wanted: Wanted, failed: Build, blame: Blame) -> Build | None:
        """Give a build in which the run that `failed` may succeed, if there can be one."""


class Saved:
    """The one build of a saved package."""

    def __init__(self, package: Package, threads: int) -> None:
        self._build = Build.of(package, threads)

    def fitting(self, wanted: Wanted) -> Build:
        for signature in self._build.manifest.signatures:
            shapes = wanted[signature.key].input_shapes
            for info, shape in zip(signature.inputs, shapes, strict=True):
                if not input_shapes.fits(shape, info):
                    problem = f"the package's input {info.name!r} is {info}, not {list(shape)}"
                    raise ExecutionError(problem + input_shapes.remedy(shape, info))
        return self._build

    def remedy(self, wanted: Wanted, failed: Build, blame: Blame) -> None:
        return None
