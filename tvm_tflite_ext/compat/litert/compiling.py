"""Compiling a package that the cache lacks. A warm start does not import this."""

import importlib.util
import shlex
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tvm_tflite_ext import driver
from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.errors import MissingTvmError
from tvm_tflite_ext.base.locks import using_tvm
from tvm_tflite_ext.base.progress import progress
from tvm_tflite_ext.base.warning import LeftOutWarning
from tvm_tflite_ext.cache import place
from tvm_tflite_ext.compat.litert.builds import Wanted, in_use
from tvm_tflite_ext.compat.litert.packages import Packages, input_key, key_prefix
from tvm_tflite_ext.compat.litert.ranges import Ranges
from tvm_tflite_ext.model.entry import tensor_names
from tvm_tflite_ext.runtime.package import Package


def compile_signatures(
    packages: Packages,
    kept: Mapping[str, Collection[int]],
    shapes: Ranges,
    max_elements: int = limits.DEFAULT_MAX_ELEMENTS,
    **options: Any,
) -> Package:
    """Compile the signatures that are the keys of `kept`, each with these inner tensors."""
    title = f"Compiling {packages.model.name or 'the model'}"
    with using_tvm(), _leaving_out_quietly(), progress(title) as report:
        return driver.compile(
            packages.model,
            input_shapes=shapes,
            signatures=None if "" in kept else list(kept),
            outputs=_outputs(packages, kept) if any(kept.values()) else None,
            max_elements=max_elements,
            precision=packages.precision,
            progress=report,
            **options,
        )


def _outputs(packages: Packages, kept: Mapping[str, Collection[int]]) -> list[str]:
    """A numeral could be some tensor's name, so these go by their names."""
    outputs: list[str] = []
    for key, inner in kept.items():
        graph = packages.graphs[key]
        names = tensor_names(graph)
        outputs += (key_prefix(key) + names[index] for index in (*graph.outputs, *sorted(inner)))
    return outputs


def require_compiler(packages: Packages, wanted: Wanted) -> None:
    """Where there is none, say what the cache lacks."""
    if importlib.util.find_spec("tvm"):
        return
    command = ["tvmc", "cache", "--add", packages.model.name or "MODEL", "--target", "TARGET"]
    resized, kept = [], []
    for key, request in in_use(wanted).items():
        graph = packages.graphs[key]
        for position, shape in enumerate(request.input_shapes):
            if shape != graph.tensors[graph.inputs[position]].shape:
                resized.append(f"{input_key(key, position)}:[{','.join(map(str, shape))}]")
        kept += sorted(request.kept)
    if resized:
        command += ["--input-shapes", " ".join(resized)]
    if kept:
        command += ["--inner-tensors", ",".join(map(str, kept))]
    if packages.precision != "full":
        command += ["--precision", packages.precision]
    problem = f"the cache in {place.folder()!r} has no entry for this model and this CPU"
    remedy = f"add one with this same release, where TVM is: {shlex.join(command)}"
    raise MissingTvmError(f"{problem}, and compiling needs Apache TVM; {remedy}")


@contextmanager
def _leaving_out_quietly() -> Iterator[None]:
    """A signature that is left out joins the others when it is called, and gets their state."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LeftOutWarning)
        yield
