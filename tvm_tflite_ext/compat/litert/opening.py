"""From the constructor's arguments to a description, and to subgraphs that can be allocated."""

import io
import itertools
import os
from collections.abc import Sequence

from tvm_tflite_ext.compat.litert import description
from tvm_tflite_ext.compat.litert.builds import Compiled, Saved
from tvm_tflite_ext.compat.litert.description import Description
from tvm_tflite_ext.compat.litert.grouping import compiled_together
from tvm_tflite_ext.compat.litert.subgraph import Group, Part, Subgraph
from tvm_tflite_ext.runtime.archive import is_archive
from tvm_tflite_ext.runtime.package import Package, load, read_package

_BLOCK_BYTES = 512


def open_model(
    source: str | bytes, threads: int, keeps_all: bool
) -> tuple[Description, list[Subgraph]]:
    """`source` is the path or the content of a model or a package."""
    if package := _as_package(source):
        described = description.of_package(package.manifest)
        subgraphs = list(map(Subgraph, described.graphs))
        Group(subgraphs, Saved(package, threads))
        return described, subgraphs

    # A package opens without the libraries that this needs.
    from tvm_tflite_ext.model.reader import read_model

    model = read_model(source)
    described = description.of_model(model)
    subgraphs = list(map(Subgraph, described.graphs))
    keys = {signature.graph: signature.key for signature in reversed(model.signatures)}

    def builds_for(indices: Sequence[int]) -> Compiled:
        graphs = [model.graphs[index] for index in indices]
        own_keys = [keys[index] for index in indices if index in keys]
        return Compiled(model, graphs, own_keys, threads, keeps_all)

    if 0 not in keys:
        Group(subgraphs[:1], builds_for([0]))
    for parts in compiled_together(model, sorted(keys)):
        indices = sorted(itertools.chain(*parts))
        apart = [Part(list(map(indices.index, part)), builds_for(part)) for part in parts]
        members = [subgraphs[index] for index in indices]
        Group(members, builds_for(indices), apart if len(parts) > 1 else ())
    return described, subgraphs


def _as_package(source: str | bytes) -> Package | None:
    if isinstance(source, bytes):
        if is_archive(source[:_BLOCK_BYTES]):
            return read_package(lambda: io.BytesIO(source), "model_content")
    elif os.path.isfile(source) and os.access(source, os.R_OK):
        with open(source, "rb") as file:
            if is_archive(file.read(_BLOCK_BYTES)):
                return load(source)
    return None
