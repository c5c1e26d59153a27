"""Where an interpreter's executors come from: a saved package, or compilations for its shapes."""

import collections
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from tvm_tflite_ext.base import dtypes, limits
from tvm_tflite_ext.base.dtypes import Array, FixedShape
from tvm_tflite_ext.base.errors import (
    Blame,
    ExecutionError,
    InvalidModelError,
    UnsupportedModelError,
)
from tvm_tflite_ext.base.warning import warn_caller
from tvm_tflite_ext.compat.litert.ranges import Ranges, Shapes, ranges_for
from tvm_tflite_ext.model.entry import tensor_names
from tvm_tflite_ext.model.graph import Graph, Model
from tvm_tflite_ext.runtime import input_shapes
from tvm_tflite_ext.runtime.executor import Executor
from tvm_tflite_ext.runtime.manifest import Manifest, SignatureInfo
from tvm_tflite_ext.runtime.package import Package

# The shapes of the inputs, for each of a package's signatures.
Wanted: TypeAlias = Sequence[Sequence[FixedShape]]

_KEPT_BUILDS = 8
# What `max_elements` is multiplied by whenever a run passes it.
_GROWTH = 4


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

    @property
    def is_ranged(self) -> bool:
        return any(signature.first_axes() for signature in self.manifest.signatures)

    def fits(self, wanted: Wanted) -> bool:
        return all(map(_takes, self.manifest.signatures, wanted))


def _takes(signature: SignatureInfo, shapes: Sequence[FixedShape]) -> bool:
    if not all(map(input_shapes.fits, shapes, signature.inputs)):
        return False
    return all(shapes[a.input][a.axis] == shapes[b.input][b.axis] for a, b in signature.ties())


class Builds(Protocol):
    def fitting(self, wanted: Wanted, have_run: Collection[int]) -> Build:
        """Give a build for these shapes. `have_run` has the positions of the signatures in use."""

    def remedy(self, wanted: Wanted, failed: Build, blame: Blame) -> Build | None:
        """Give a build in which the run that `failed` may succeed, if there can be one."""


class Saved:
    def __init__(self, package: Package, threads: int) -> None:
        self._build = Build.of(package, threads)

    def fitting(self, wanted: Wanted, have_run: Collection[int]) -> Build:
        for signature, shapes in zip(self._build.manifest.signatures, wanted, strict=True):
            for info, shape in zip(signature.inputs, shapes, strict=True):
                if not input_shapes.fits(shape, info):
                    problem = f"the package's input {info.name!r} is {info}, not {list(shape)}"
                    raise ExecutionError(problem + input_shapes.remedy(shape, info))
        return self._build

    def remedy(self, wanted: Wanted, failed: Build, blame: Blame) -> None:
        return None


class Compiled:
    """Compiles the signatures with these `keys`. The first subgraph may have no key."""

    def __init__(
        self,
        model: Model,
        graphs: Sequence[Graph],
        keys: Sequence[str],
        threads: int,
        keeps_all: bool,
    ) -> None:
        self._model = model
        self._keys = keys
        self._threads = threads
        prefixes = [f"{key}/" for key in keys] or [""]
        self._input_keys = [
            [f"{prefix}{position}" for position in range(len(graph.inputs))]
            for prefix, graph in zip(prefixes, graphs, strict=True)
        ]
        self._outputs = (
            _all_tensors(dict(zip(prefixes, graphs, strict=True))) if keeps_all else None
        )
        self._history: list[Shapes] = []
        self._recent: collections.deque[Build] = collections.deque(maxlen=_KEPT_BUILDS)
        # The positions of the signatures that have had more than one set of shapes.
        self._resized: set[int] = set()
        self._can_vary = True
        self._max_elements = limits.DEFAULT_MAX_ELEMENTS

    def fitting(self, wanted: Wanted, have_run: Collection[int]) -> Build:
        for build in self._recent:
            if build.fits(wanted):
                return build
        shapes = self._named(wanted)
        self._forget_unused_shapes(shapes, have_run)
        self._history.append(shapes)
        try:
            return self._ranged() if self._can_vary else self._compile(self._history[-1])
        except BaseException:
            self._history.pop()
            raise

    def _forget_unused_shapes(self, shapes: Shapes, have_run: Collection[int]) -> None:
        """Many scripts allocate for the file's shapes, only to resize for good before any run."""
        for position, keys in enumerate(self._input_keys):
            own = {key: shapes[key] for key in keys}
            is_resized = any(not own.items() <= earlier.items() for earlier in self._history)
            if not is_resized or position in self._resized:
                continue
            self._resized.add(position)
            if position not in have_run:
                self._history = [{**earlier, **own} for earlier in self._history]
                self._recent.clear()

    def remedy(self, wanted: Wanted, failed: Build, blame: Blame) -> Build | None:
        # A build for ranges cannot stretch a size of 1 in a broadcast, for one.
        if blame == "ranges" and failed.is_ranged:
            return self._compile(self._named(wanted))
        if blame != "max_elements":
            return None
        if self._max_elements == limits.TENSOR_ELEMENTS:
            limit = f"the limit of {limits.TENSOR_ELEMENTS} elements"
            raise UnsupportedModelError(f"these inputs ask for a tensor that is above {limit}")
        self._max_elements = min(_GROWTH * self._max_elements, limits.TENSOR_ELEMENTS)
        self._recent.clear()
        return self._compile(self._named(wanted))

    def _ranged(self) -> Build:
        """Headroom may pass a limit, and some operators need a fixed size."""
        shapes = self._history[-1]
        loose, tight = (ranges_for(self._history, has_headroom) for has_headroom in (True, False))
        if loose == {key: list(shape) for key, shape in shapes.items()}:
            return self._compile(shapes)
        for ranges in (loose, tight):
            try:
                build = self._compile(ranges)
            except (InvalidModelError, UnsupportedModelError) as error:
                refusal = str(error)
                continue
            # It covers the shapes of the earlier ones, which are of no more use.
            self._recent.clear()
            self._recent.append(build)
            return build
        build = self._compile(shapes)
        self._can_vary = False
        warn_caller(f"each new size of this model is compiled anew, since {refusal}")
        return build

    def _named(self, wanted: Wanted) -> Shapes:
        pairs = zip(self._input_keys, wanted, strict=True)
        return {key: shape for pair in pairs for key, shape in zip(*pair, strict=True)}

    def _compile(self, shapes: Ranges) -> Build:
        from tvm_tflite_ext import driver

        has_grown = self._max_elements > limits.DEFAULT_MAX_ELEMENTS
        package = driver.compile(
            self._model,
            input_shapes=shapes,
            signatures=self._keys or None,
            outputs=self._outputs,
            max_elements=self._max_elements if has_grown else None,
            cache=True,
        )
        self._recent.appendleft(Build.of(package, self._threads))
        return self._recent[0]


def _all_tensors(graphs: Mapping[str, Graph]) -> list[str]:
    """The outputs come first. `graphs` are by the prefix of their tensors' keys."""
    keys: list[str] = []
    for prefix, graph in graphs.items():
        computed = (index for operator in graph.operators for index in operator.outputs)
        numeric = (i for i in computed if graph.tensors[i].type not in dtypes.NON_NUMERIC)
        inner = [index for index in numeric if index not in graph.outputs]
        # A numeral could be some tensor's name, so these go by their names.
        names = tensor_names(graph)
        keys += (prefix + names[index] for index in (*graph.outputs, *inner))
    return keys
