"""From the constructor's arguments to a description, and to subgraphs that can be allocated."""

import functools
import io
import os

from tvm_tflite_ext.base.errors import Error, InvalidModelError
from tvm_tflite_ext.compat.litert import description
from tvm_tflite_ext.compat.litert.builds import Saved
from tvm_tflite_ext.compat.litert.compiled import Compiled
from tvm_tflite_ext.compat.litert.description import Description, inner_tensors
from tvm_tflite_ext.compat.litert.group import Group
from tvm_tflite_ext.compat.litert.grouping import compiled_together
from tvm_tflite_ext.compat.litert.packages import Packages, is_cached
from tvm_tflite_ext.compat.litert.subgraph import Subgraph
from tvm_tflite_ext.model.reader import read_model
from tvm_tflite_ext.runtime.archive import BLOCK_BYTES, is_archive
from tvm_tflite_ext.runtime.package import Package, load, read_package


def open_model(
    source: str | bytes, part: str | None, threads: int, precision: str, keeps_all: bool
) -> tuple[Description, list[Subgraph]]:
    """`source` is the path or the content of a model, a bundle or a package."""
    if package := _as_package(source):
        described = description.of_package(package.manifest)
        subgraphs = list(map(Subgraph, described.graphs))
        for subgraph, signature in zip(subgraphs, package.signatures, strict=True):
            subgraph.key = signature.key
        Group(subgraphs, Saved(package, threads))
        return described, subgraphs

    model = read_model(source, part, is_known=functools.partial(is_cached, precision))
    described = description.of_model(model)
    subgraphs = list(map(Subgraph, described.graphs))
    packages = Packages(model, precision)
    for key, graph in packages.graphs.items():
        subgraph = subgraphs[graph.index]
        subgraph.key = key
        if keeps_all:
            subgraph.kept = inner_tensors(graph)
    for keys in compiled_together(model):
        Group([subgraphs[packages.graphs[key].index] for key in keys], Compiled(packages, threads))
    return described, subgraphs


def in_literts_words(error: Error, source: str | bytes) -> str:
    """Programs look for these starts of the message."""
    if isinstance(source, str) and not (os.path.isfile(source) and os.access(source, os.R_OK)):
        return f"Could not open '{source}'. The cause: {error}"
    if isinstance(error, InvalidModelError):
        return f"The model is not a valid Flatbuffer buffer: {error}"
    return str(error)


def _as_package(source: str | bytes) -> Package | None:
    if isinstance(source, bytes):
        if is_archive(source[:BLOCK_BYTES]):
            return read_package(lambda: io.BytesIO(source), "model_content")
    elif os.path.isfile(source) and os.access(source, os.R_OK):
        with open(source, "rb") as file:
            if is_archive(file.read(BLOCK_BYTES)):
                return load(source)
    return None
