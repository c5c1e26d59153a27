"""Compile a model into a package or a library."""

import argparse
import os
from pathlib import Path

from tvm_tflite_ext import driver
from tvm_tflite_ext.base.errors import PackageError, TargetError
from tvm_tflite_ext.cli import arguments, output
from tvm_tflite_ext.cli.retired import add_retired
from tvm_tflite_ext.compat import tvmc
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.files import check_writable, write_atomically
from tvm_tflite_ext.runtime.package import Package


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default="module.tar",
        help=".tar (the default) for a package; .so or .a for a library and header",
    )
    parser.add_argument(
        "--module-name", default="model", metavar="NAME", help="the prefix of the C names"
    )
    parser.add_argument(
        "--runner",
        type=Path,
        metavar="PATH",
        help="also write a program that runs and times the model",
    )
    parser.add_argument(
        "--strict", action="store_true", help="make warnings about the model errors"
    )
    parser.add_argument(
        "--dump-code",
        metavar="KINDS",
        help=f"write OUTPUT.KIND for each of: {','.join(driver.DUMP_KINDS)}",
    )
    arguments.add_target(parser)
    parser.add_argument(
        "-O", "--opt-level", type=int, choices=range(4), default=3, help=argparse.SUPPRESS
    )
    parser.add_argument("-f", "--output-format", default="so", help=argparse.SUPPRESS)
    parser.add_argument("--model-format", help=argparse.SUPPRESS)
    add_retired(parser, "compile")


def execute(options: argparse.Namespace) -> None:
    tvmc.require_tflite(options.model_format)
    if options.output_format != "so":
        raise TargetError(
            f"the output format {options.output_format!r} is not supported; `-o model.a` gives a library for firmware"
        )
    if options.opt_level != 3:
        output.notice("--opt-level is ignored: kernels are always optimized")
    paths = [options.output, *filter(None, [options.runner])]
    for path in paths:
        check_writable(path)
    if len({os.path.realpath(path) for path in (options.model, *paths)}) <= len(paths):
        raise PackageError("the model, the output and the runner must be different files")
    with output.progress() as progress:
        package = driver.compile(
            options.model,
            strict=options.strict,
            module_name=options.module_name,
            static_library=options.output.suffix.lower() == ".a",
            runner=bool(options.runner),
            dump_code=tvmc.dump_kinds(options.dump_code),
            progress=progress,
            **arguments.compile_options(options),
        )
    files = {**package.contents_for(options.output), **tvmc.dump_files(package, options.output)}
    files.update({options.runner: package.files[names.RUNNER]} if options.runner else {})
    write_atomically(files, executable=[options.runner])
    _summarize(package, files)


def _summarize(package: Package, files: dict[Path, bytes]) -> None:
    manifest = package.manifest
    rows = [
        ("target", f"{manifest.target} ({manifest.instruction_set} kernels)"),
        *output.tensor_rows("input", package.inputs),
        *output.tensor_rows("output", package.outputs),
        *(("wrote", f"{path}, size {len(content):,} bytes") for path, content in files.items()),
    ]
    if manifest.executor == "static":
        bound = f"the most tensors live at once take {manifest.live_tensor_bytes:,}"
        rows.append(("workspace", f"{manifest.workspace_bytes:,} bytes; {bound}"))
    else:
        rows.append(("workspace", "allocated by TVM's VM"))
    if manifest.flash_bytes:
        buffers = sum(info.bytes for info in (*package.inputs, *package.outputs))
        rows.append(("flash", f"{manifest.flash_bytes:,} bytes of code and weights"))
        rows.append(
            (
                "RAM",
                f"{manifest.workspace_bytes + buffers:,} bytes of workspace, inputs and outputs, beside the stack",
            )
        )
    output.table(rows)
