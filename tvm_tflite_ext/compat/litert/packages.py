"""The packages of a model that the cache holds, as an interpreter needs them."""

from contextlib import suppress

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.errors import PackageError
from tvm_tflite_ext.cache import lookup
from tvm_tflite_ext.cache.key import family_of
from tvm_tflite_ext.compat.litert.builds import Build, Wanted, in_use, positions_in, serves
from tvm_tflite_ext.compat.litert.grouping import graphs_by_key
from tvm_tflite_ext.model.graph import Model
from tvm_tflite_ext.runtime.manifest import Manifest


def input_key(signature_key: str, position: int) -> str:
    """How `input_shapes` names an input."""
    return f"{key_prefix(signature_key)}{position}"


def is_cached(precision: str, model: Model) -> bool:
    family = family_of(model, "exact", precision, limits.DEFAULT_MAX_ELEMENTS)
    return bool(family and lookup.manifests_of(family))


def key_prefix(signature_key: str) -> str:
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
        for package in lookup.for_this_machine(family, suits) if family else ():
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
