"""A model's packages as an interpreter needs them: from the cache, or else from the compiler.

What only compiling needs is imported on demand, so that a warm start does not wait for it.
"""

import importlib.util
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.errors import MissingTvmError, PackageError
from tvm_tflite_ext.base.locks import using_tvm
from tvm_tflite_ext.base.progress import progress
from tvm_tflite_ext.base.warning import LeftOutWarning
from tvm_tflite_ext.cache import store
from tvm_tflite_ext.cache.key import family_of
from tvm_tflite_ext.compat.litert.builds import Build, Wanted, in_use, positions_in, serves
from tvm_tflite_ext.compat.litert.grouping import graphs_by_key
from tvm_tflite_ext.compat.litert.ranges import Ranges
from tvm_tflite_ext.model.graph import Model
from tvm_tflite_ext.runtime.manifest import Manifest
from tvm_tflite_ext.runtime.package import Package


def input_key(signature_key: str, position: int) -> str:
    """How `input_shapes` names an input."""
    return f"{_prefix(signature_key)}{position}"


def is_cached(precision: str, model: Model) -> bool:
    family = family_of(model, "exact", precision, limits.DEFAULT_MAX_ELEMENTS)
    return bool(family and store.manifests_of(family))


def _prefix(signature_key: str) -> str:
    return f"{signature_key}/" if signature_key else ""


class Packages:
    def __init__(self, model: Model, precision: str) -> None:
        self.model = model
        self.precision = precision
        self.graphs = graphs_by_key(model)

    def find(self, wanted: Wanted, max_elements: int, may_vary: bool, threads: int) -> Build | None:
        """Start the best of the cache's packages that serves, whatever its target was."""

        def suits(manifest: Manifest) -> bool:
            has_sizes = serves(manifest, wanted) and (may_vary or not manifest.is_ranged)
            return has_sizes and self._has_the_same_tensors(manifest, wanted)

        family = family_of(self.model, "exact", self.precision, max_elements)
        for package in store.for_this_machine(family, suits) if family else ():
            with suppress(PackageError):
                return Build.of(package, threads)
        return None

    def _has_the_same_tensors(self, manifest: Manifest, wanted: Wanted) -> bool:
        """A package may have been compiled with other outputs, or with some of them carried."""
        positions = positions_in(manifest)
        for key, request in in_use(wanted).items():
            graph, origin = self.graphs[key], manifest.origins[positions[key]]
            has_inputs = tuple(each.index for each in origin.inputs) == graph.inputs
            outputs = {each.index for each in origin.outputs}
            # Inner tensors cost time, which a program that reads none must not pay.
            extra = outputs.difference(graph.outputs)
            if not has_inputs or not outputs >= set(graph.outputs) or (extra and not request.kept):
                return False
        return True

    def compile(
        self,
        kept: Mapping[str, Collection[int]],
        shapes: Ranges,
        max_elements: int = limits.DEFAULT_MAX_ELEMENTS,
        **options: Any,
    ) -> Package:
        """Compile the signatures that are the keys of `kept`, each with these inner tensors."""
        from tvm_tflite_ext import driver

        title = f"Compiling {self.model.name or 'the model'}"
        with using_tvm(), _leaving_out_quietly(), progress(title) as report:
            return driver.compile(
                self.model,
                input_shapes=shapes,
                signatures=None if "" in kept else list(kept),
                outputs=self._outputs(kept) if any(kept.values()) else None,
                max_elements=max_elements,
                precision=self.precision,
                progress=report,
                **options,
            )

    def _outputs(self, kept: Mapping[str, Collection[int]]) -> list[str]:
        """A numeral could be some tensor's name, so these go by their names."""
        from tvm_tflite_ext.model.entry import tensor_names

        outputs: list[str] = []
        for key, inner in kept.items():
            graph = self.graphs[key]
            names = tensor_names(graph)
            outputs += (_prefix(key) + names[index] for index in (*graph.outputs, *sorted(inner)))
        return outputs

    def require_compiler(self, wanted: Wanted) -> None:
        """Where there is none, say what the cache lacks."""
        if importlib.util.find_spec("tvm"):
            return
        import shlex

        command = ["tvmc", "cache", "--add", self.model.name or "MODEL", "--target", "TARGET"]
        resized, kept = [], []
        for key, request in in_use(wanted).items():
            graph = self.graphs[key]
            for position, shape in enumerate(request.input_shapes):
                if shape != graph.tensors[graph.inputs[position]].shape:
                    resized.append(f"{input_key(key, position)}:[{','.join(map(str, shape))}]")
            kept += sorted(request.kept)
        if resized:
            command += ["--input-shapes", " ".join(resized)]
        if kept:
            command += ["--inner-tensors", ",".join(map(str, kept))]
        if self.precision != "full":
            command += ["--precision", self.precision]
        problem = f"the cache in {str(store.folder())!r} has no entry for this model and this CPU"
        remedy = f"add one with this same release, where TVM is: {shlex.join(command)}"
        raise MissingTvmError(f"{problem}, and compiling needs Apache TVM; {remedy}")


@contextmanager
def _leaving_out_quietly() -> Iterator[None]:
    """A signature that is left out joins the others when it is called, and gets their state."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LeftOutWarning)
        yield
