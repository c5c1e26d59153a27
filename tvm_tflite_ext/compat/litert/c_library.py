"""Compiling models into a library that stands in for `libtensorflowlite_c`."""

import shlex
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tvm_tflite_ext import driver
from tvm_tflite_ext.base import generation
from tvm_tflite_ext.base.errors import Error, InvalidModelError, TargetError, as_our_errors
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.model.entry import input_keys
from tvm_tflite_ext.model.graph import Model
from tvm_tflite_ext.model.input_shapes import InputShapes
from tvm_tflite_ext.model.signatures import ALL, Signatures
from tvm_tflite_ext.runtime.manifest import SHARED_LIBRARY
from tvm_tflite_ext.runtime.package import Package

# The arguments of `compile` that the library's messages repeat as flags.
_REPEATED = (
    *("target", "max_elements", "signatures", "rounding", "precision"),
    *("cross_compiler", "cross_compiler_options"),
)
_DEFAULTS = (None, "native", "exact", "full", ALL)


def compile_c_library(
    models: Mapping[str, Model],
    path: Path,
    options: Mapping[str, Any],
    progress: Callable[[str, int, int], None],
) -> tuple[list[Package], dict[Path, Content]]:
    """Give each model's package, and the files to write. `options` are `compile`'s keywords."""
    generation.require_relax("compile")

    from tvm_tflite_ext.emit import tflite_library
    from tvm_tflite_ext.emit.tflite_tables import CompiledFile
    from tvm_tflite_ext.emit.weight_limit import check_weight_limit
    from tvm_tflite_ext.targets import systems
    from tvm_tflite_ext.targets.target import resolve
    from tvm_tflite_ext.targets.toolchain import find_toolchain

    target = resolve(options["target"], options["target_options"])
    if target.system is not systems.LINUX:
        raise TargetError(f"--tflite-c-api needs a Linux target, which {target.triple} is not")
    toolchain = find_toolchain(target, options["cross_compiler"], options["cross_compiler_options"])
    shapes = _shapes_by_model(models, options["input_shapes"] or {})

    files = []
    for number, (name, model) in enumerate(models.items()):
        own = {
            "input_shapes": shapes[name],
            "signatures": _own_signatures(model, options["signatures"] or ALL),
            "module_name": f"compiled{number}",
        }
        try:
            package = driver.compile(
                model, **{**options, **own}, static_library=True, server=False, progress=progress
            )
        except Error as error:
            raise type(error)(f"{name}: {error}") from error
        keys = [signature.key for signature in model.signatures]
        declared = [[tensor.shape for tensor in graph.tensors] for graph in model.graphs]
        identity = len(model.content), zlib.crc32(model.content)
        files.append(CompiledFile(package, name, *identity, keys, declared))

    packages = [file.package for file in files]
    weight_bytes = sum(each.manifest.weights.size for each in packages if each.manifest.weights)
    check_weight_limit(weight_bytes, target, [SHARED_LIBRARY])
    progress("Linking", 0, 1)
    start = shlex.join(["tvmc", "compile", *models])
    end = shlex.join(["--tflite-c-api", "-o", str(path), *_flags(options)])
    command = tflite_library.Command(start, end)
    with as_our_errors():
        return packages, tflite_library.link(files, command, target, toolchain, path)


def _shapes_by_model(models: Mapping[str, Model], given: InputShapes) -> dict[str, InputShapes]:
    """A name serves each model that has such an input. FILE/NAME serves one, and wins there."""
    shapes: dict[str, InputShapes] = {}
    unused = set(given)
    for path, model in models.items():
        known = _input_names(model)
        own = {name: name for name in given if name in known}
        for name in given:
            if name not in known and name.removeprefix(f"{path}/") in known:
                own[name] = name.removeprefix(f"{path}/")
        shapes[path] = {own[name]: given[name] for name in own}
        unused -= own.keys()
    if unused:
        raise InvalidModelError(f"input_shapes names {min(unused)!r}, which is no model's input")
    return shapes


def _input_names(model: Model) -> set[str]:
    names = {str(name) for name in input_keys(model, None)}
    for signature in model.signatures:
        own = set(map(str, input_keys(model, signature.key)))
        names |= own | {f"{signature.key}/{name}" for name in own}
    return names


def _own_signatures(model: Model, signatures: Signatures) -> Signatures:
    """A model that has none of the keys keeps all its signatures."""
    keys = {signature.key for signature in model.signatures}
    return ALL if signatures == ALL else [key for key in signatures if key in keys] or ALL


def _flags(options: Mapping[str, Any]) -> Sequence[str]:
    given = {name: options[name] for name in _REPEATED if options[name] not in _DEFAULTS}
    if "signatures" in given:
        given["signatures"] = ",".join(given["signatures"])
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
    overrides = options["target_options"].items()
    return [*flags, *(f"--target-llvm-{name}={value}" for name, value in overrides)]
