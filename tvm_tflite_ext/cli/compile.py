"""Compile a model into a package or a library."""

import argparse
import os
from collections.abc import Collection, Mapping, Sized
from pathlib import Path

from tvm_tflite_ext import driver
from tvm_tflite_ext.base.errors import PackageError, TargetError
from tvm_tflite_ext.cli import arguments, interface, output
from tvm_tflite_ext.cli.retired import add_retired
from tvm_tflite_ext.compat.litert.c_library import compile_c_library
from tvm_tflite_ext.compat.retired import require_tflite
from tvm_tflite_ext.model.reader import read_model
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime import wheel
from tvm_tflite_ext.runtime.dumps import dump_files, dump_kinds
from tvm_tflite_ext.runtime.files import check_writable, write_atomically
from tvm_tflite_ext.runtime.manifest import Manifest, SignatureInfo
from tvm_tflite_ext.runtime.package import Package
from tvm_tflite_ext.runtime.saving import LIBRARIES, WHEEL_SUFFIX, check_companions, contents_for

_FULL_OPTIMIZATION = 3
_PACKAGE, _C_LIBRARY = Path("module.tar"), Path("libtensorflowlite_c.so")
# Programs expect the file's own inputs and outputs from that library, and nothing beside it.
_NOT_FOR_C_API = ("signature", "carry", "output_tensors", "module_name", "runner", "dump_code")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_results(parser)
    add = parser.add_argument
    add("more_models", nargs="*", metavar="MODEL", help="with --tflite-c-api, further models")
    suffixes = ".tar for a package; .whl for a wheel; .so, .a, .dll, .dylib or .wasm for a library"
    add("-o", "--output", type=Path, help=suffixes)
    c_api = "link the models into a library that stands in for libtensorflowlite_c.so"
    add("--tflite-c-api", action="store_true", help=c_api)
    add(
        "--module-name",
        default=names.DEFAULT_MODULE_NAME,
        metavar="NAME",
        help="the prefix of the C names",
    )
    runner = "also write a program that runs and times the model"
    add("--runner", type=Path, metavar="PATH", help=runner)
    add("--strict", action="store_true", help="make warnings about the model errors")
    kinds = ",".join(driver.DUMP_KINDS)
    add("--dump-code", metavar="KINDS", help=f"write OUTPUT.KIND for each of: {kinds}")
    arguments.add_target(parser)

    hidden = argparse.SUPPRESS
    add("-O", "--opt-level", type=int, choices=range(4), default=_FULL_OPTIMIZATION, help=hidden)
    add("-f", "--output-format", default="so", help=hidden)
    add("--model-format", help=hidden)
    add_retired(parser, "compile")


def execute(options: argparse.Namespace) -> None:
    _check_old_flags(options)
    if options.tflite_c_api:
        _write_c_library(options)
    elif options.more_models:
        raise TargetError("several models go into one library only with --tflite-c-api")
    else:
        _write_one_model(options)


def _write_c_library(options: argparse.Namespace) -> None:
    for name in _NOT_FOR_C_API:
        if getattr(options, name) not in (None, names.DEFAULT_MODULE_NAME):
            raise TargetError(f"--{name.replace('_', '-')} does not go with --tflite-c-api")
    path = options.output or _C_LIBRARY
    if ".so" not in path.suffixes:
        raise TargetError(f"--tflite-c-api writes a .so library, which {path.name!r} is not")
    sources = [options.model, *options.more_models]
    _check_destinations(sources, [path])
    check_companions(path)
    models = {source: read_model(source, options.part) for source in sources}
    keywords = {
        **arguments.compile_options(options, models[options.model]),
        "strict": options.strict,
    }
    with output.progress() as progress:
        packages, files = compile_c_library(models, path, keywords, progress)
    write_atomically(files)
    rows = _target_rows(packages[0].manifest)
    for source, package in zip(models, packages, strict=True):
        rows += [("model", source), *interface.signature_rows(package.signatures)]
    output.table([*rows, *_file_rows(files)])


def _write_one_model(options: argparse.Namespace) -> None:
    options.output = options.output or _PACKAGE
    programs = [options.runner] if options.runner else []
    _check_destinations([options.model], [options.output, *programs])
    package = _compile(options)
    files = contents_for(package, options.output) | dump_files(package.code, options.output)
    if options.runner:
        files[options.runner] = package.files[names.RUNNER]
    write_atomically(files, executable=programs)
    _summarize(package, files, options.input_shapes or {})


def _compile(options: argparse.Namespace) -> Package:
    suffix = options.output.suffix.lower()
    if suffix == WHEEL_SUFFIX:
        wheel.importable_name(options.output, options.module_name)
    if suffix in LIBRARIES:
        check_companions(options.output)
    model = read_model(options.model, options.part)
    with output.progress() as progress:
        return driver.compile(
            model,
            strict=options.strict,
            module_name=options.module_name,
            static_library=suffix == ".a",
            shared_library=suffix == ".so",
            server=suffix not in (*LIBRARIES, WHEEL_SUFFIX),
            runner=bool(options.runner),
            dump_code=dump_kinds(options.dump_code),
            progress=progress,
            **arguments.compile_options(options, model),
        )


def _check_old_flags(options: argparse.Namespace) -> None:
    require_tflite(options.model_format)
    if options.output_format != "so":
        raise TargetError(
            f"the output format {options.output_format!r} is not supported; "
            "`-o model.a` gives a library for firmware"
        )
    if options.opt_level != _FULL_OPTIMIZATION:
        output.notice("--opt-level is ignored: kernels are always optimized")


def _check_destinations(models: Collection[str], destinations: list[Path]) -> None:
    for path in destinations:
        check_writable(path)
    real_paths = [*set(map(os.path.realpath, models)), *map(os.path.realpath, destinations)]
    if len(set(real_paths)) < len(real_paths):
        raise PackageError("the model, the output and the runner must be different files")


def _target_rows(manifest: Manifest) -> list[tuple[str, str]]:
    rows = [("target", f"{manifest.target} ({manifest.instruction_set} kernels)")]
    if manifest.half_type:
        rows.append(("precision", f"half: wide float layers multiply in {manifest.half_type}"))
    elif manifest.precision == "half":
        rows.append(("precision", "full: this target has no faster 16-bit form, and keeps float32"))
    return rows


def _file_rows(files: Mapping[Path, Sized]) -> list[tuple[str, str]]:
    return [("wrote", f"{path}, size {len(content):,} bytes") for path, content in files.items()]


def _summarize(package: Package, files: Mapping[Path, Sized], shapes: Collection[str]) -> None:
    manifest = package.manifest
    rows = _target_rows(manifest)
    rows += interface.signature_rows(package.signatures)
    rows += interface.tensor_rows("state", package.states)
    rows += interface.open_size_rows(package.signatures, shapes)
    rows += _file_rows(files)
    if manifest.executor == "static":
        bound = f"the most tensors live at once take {manifest.live_tensor_bytes:,}"
        rows.append(("workspace", f"{manifest.workspace_bytes:,} bytes; {bound}"))
    else:
        rows.append(("workspace", "allocated by TVM's VM"))
    if manifest.flash_bytes:
        ram = manifest.workspace_bytes + max(map(_buffer_bytes, package.signatures))
        rows.append(("flash", f"{manifest.flash_bytes:,} bytes of code and weights"))
        rows.append(("RAM", f"{ram:,} bytes of workspace, inputs and outputs"))
        rows.append(("stack", f"about {manifest.stack_bytes:,} bytes more"))
    output.table(rows)


def _buffer_bytes(signature: SignatureInfo) -> int:
    return sum(info.bytes for info in (*signature.inputs, *signature.outputs))
