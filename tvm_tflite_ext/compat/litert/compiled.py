"""Which builds a model's signatures get, as their shapes change."""

import collections
import math

from tvm_tflite_ext.base import limits, sizes
from tvm_tflite_ext.base.errors import Blame, InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.base.warning import warn_caller
from tvm_tflite_ext.compat.litert.builds import Build, Wanted, in_use, serves
from tvm_tflite_ext.compat.litert.packages import Packages, input_key
from tvm_tflite_ext.compat.litert.ranges import Ranges, Shapes, memory_budget, ranges_to_try
from tvm_tflite_ext.runtime.manifest import Manifest

_KEPT_BUILDS = 8
# What `max_elements` is multiplied by whenever a run passes it.
_GROWTH = 4
_REFUSALS = (InvalidModelError, UnsupportedModelError)


class Compiled:
    """The builds of one group of signatures."""

    def __init__(self, packages: Packages, threads: int) -> None:
        self._packages = packages
        self._threads = threads
        self._history: list[Shapes] = []
        self._recent: collections.deque[Build] = collections.deque(maxlen=_KEPT_BUILDS)
        # The keys of the signatures that have had more than one set of shapes.
        self._resized: set[str] = set()
        self._can_vary = True
        # Until it fails, signatures that are not yet in use are compiled with the others.
        self._compiles_all = True
        self._max_elements = limits.DEFAULT_MAX_ELEMENTS

    def fitting(self, wanted: Wanted) -> Build:
        for build in self._recent:
            if serves(build.manifest, wanted):
                return build
        self._forget_unused_shapes(wanted)
        self._history.append(_named(wanted))
        try:
            return self._found(wanted, may_vary=True) or self._compiled(wanted)
        except BaseException:
            self._history.pop()
            raise

    def _forget_unused_shapes(self, wanted: Wanted) -> None:
        """Many scripts allocate for the file's shapes, only to resize for good before any run.

        But a size that the file leaves open is likely to change again, in the middle of a stream.
        """
        for key, request in wanted.items():
            own = _named({key: request})
            is_resized = any(not own.items() <= earlier.items() for earlier in self._history)
            if not is_resized or key in self._resized:
                continue
            self._resized.add(key)
            graph = self._packages.graphs[key]
            is_open = any(graph.tensors[index].open_axes for index in graph.inputs)
            if not request.has_run and not is_open:
                self._history = [{**earlier, **own} for earlier in self._history]
                self._recent.clear()

    def remedy(self, wanted: Wanted, failed: Build, blame: Blame) -> Build | None:
        if blame == "max_elements":
            self._raise_max_elements()
        # A build for ranges cannot stretch a size of 1 in a broadcast, for one.
        elif blame != "ranges" or not failed.manifest.is_ranged:
            return None
        return self._found(wanted, may_vary=False) or self._compile(wanted, _named(wanted))

    def _raise_max_elements(self) -> None:
        if self._max_elements == limits.TENSOR_ELEMENTS:
            limit = f"the limit of {limits.TENSOR_ELEMENTS} elements"
            raise UnsupportedModelError(f"these inputs ask for a tensor that is above {limit}")
        self._max_elements = min(_GROWTH * self._max_elements, limits.TENSOR_ELEMENTS)
        self._recent.clear()

    def _found(self, wanted: Wanted, may_vary: bool) -> Build | None:
        build = self._packages.find(wanted, self._max_elements, may_vary, self._threads)
        if build is None:
            from tvm_tflite_ext.compat.litert.compiling import require_compiler

            require_compiler(self._packages, wanted)
            return None
        self._recent.appendleft(build)
        return build

    def _compiled(self, wanted: Wanted) -> Build:
        try:
            return self._ranged(wanted)
        except _REFUSALS:
            if not self._compiles_all or len(in_use(wanted)) == len(wanted):
                raise
        self._compiles_all = False
        return self._ranged(wanted)

    def _ranged(self, wanted: Wanted) -> Build:
        """Headroom may pass a limit, and some operators need a fixed size."""
        shapes = self._history[-1]
        refusal = None
        for ranges in ranges_to_try(self._history, self._room(shapes)) if self._can_vary else ():
            try:
                build = self._compile(wanted, ranges)
            except _REFUSALS as error:
                refusal = str(error)
                continue
            # It covers the shapes of the earlier ones, which are of no more use.
            self._recent.clear()
            self._recent.append(build)
            return build
        build = self._compile(wanted, shapes)
        if refusal:
            self._can_vary = False
            warn_caller(f"each new size of this model is compiled anew, since {refusal}")
        return build

    def _room(self, shapes: Shapes) -> float:
        """Estimate from the last build by what factor these inputs can grow within the limits."""
        if not self._recent:
            return 1
        manifest = self._recent[0].manifest
        growth, buffer_bytes = 0.0, 0
        for signature in manifest.signatures:
            buffer_bytes += sum(info.bytes for info in (*signature.inputs, *signature.outputs))
            for position, info in enumerate(signature.inputs):
                shape = shapes.get(input_key(signature.key, position), ())
                growth = max(growth, math.prod(shape) / max(math.prod(info.largest_shape), 1))
        by_memory = memory_budget() / max(manifest.workspace_bytes, buffer_bytes, 1)
        by_elements = limits.TENSOR_ELEMENTS / self._largest_tensor(manifest)
        return min(by_memory, by_elements) / (growth or 1)

    def _largest_tensor(self, manifest: Manifest) -> int:
        """Count the elements of the largest tensor that a build computes."""
        largest = 1
        for origin in manifest.origins:
            graph = self._packages.model.graphs[origin.subgraph]
            for index in (index for operator in graph.operators for index in operator.outputs):
                shape = origin.shapes.get(index, graph.tensors[index].shape)
                largest = max(largest, sizes.capacity(sizes.product(shape)))
        return largest

    def _compile(self, wanted: Wanted, shapes: Ranges) -> Build:
        from tvm_tflite_ext.compat.litert.compiling import compile_signatures

        chosen = wanted if self._compiles_all else in_use(wanted)
        kept = {key: request.kept for key, request in chosen.items()}
        own_shapes = {name: shapes[name] for name in _named(chosen)}
        package = compile_signatures(
            self._packages, kept, own_shapes, self._max_elements, cache=True
        )
        self._recent.appendleft(Build.of(package, self._threads))
        return self._recent[0]


def _named(wanted: Wanted) -> Shapes:
    return {
        input_key(key, position): shape
        for key, request in wanted.items()
        for position, shape in enumerate(request.input_shapes)
    }
