"""From the constructor's arguments to a description, and to subgraphs that can be allocated."""

import io
import os
from collections.abc import Sequence

from tvm_tflite_ext.compat.litert import description
from tvm_tflite_ext.compat.litert.builds import Compiled, Saved
from tvm_tflite_ext.compat.litert.description import Description
from tvm_tflite_ext.compat.litert.subgraph import Group, Subgraph
from tvm_tflite_ext.model.graph import Model
from tvm_tflite_ext.model.variables import Variable, usage_of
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
    groups = _sharing_variables(model, sorted(keys))
    for indices in groups if 0 in keys else [[0], *groups]:
        graphs = [model.graphs[index] for index in indices]
        own_keys = [keys[index] for index in indices if index in keys]
        builds = Compiled(model, graphs, own_keys, threads, keeps_all)
        Group([subgraphs[index] for index in indices], builds)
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


def _sharing_variables(model: Model, indices: Sequence[int]) -> list[list[int]]:
    """The subgraphs, in groups that have no variable in common. Each is compiled at first use."""
    groups: list[tuple[list[int], set[Variable]]] = []
    for index in indices:
        members, variables = [index], set(usage_of(model, model.graphs[index]).named)
        for group in [group for group in groups if group[1] & variables]:
            groups.remove(group)
            members += group[0]
            variables |= group[1]
        groups.append((sorted(members), variables))
    return [members for members, _ in groups]
