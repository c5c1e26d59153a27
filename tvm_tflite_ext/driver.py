"""The public entry points of the compiler. They check their arguments before they load it."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from tvm_tflite_ext.base import generation
from tvm_tflite_ext.base.errors import TargetError
from tvm_tflite_ext.model.entry import InputShapes, choose_entry
from tvm_tflite_ext.model.reader import ModelSource, read_model
from tvm_tflite_ext.runtime.package import Package

ROUNDINGS = ("exact", "fast")
DUMP_KINDS = ("asm", "ll", "tir", "relax", "relay", "c")


def compile(
    model: ModelSource,
    target: Any = "native",
    input_shapes: InputShapes | None = None,
    strict: bool = False,
    *,
    signature: str | None = None,
    module_name: str = "model",
    rounding: str = "exact",
    cross_compiler: str | os.PathLike[str] | None = None,
    cross_compiler_options: str | Sequence[str] | None = None,
    target_options: Mapping[str, Any] | None = None,
    static_library: bool = False,
    runner: bool = False,
    dump_code: Collection[str] = (),
    progress: Callable[[str, int, int], None] | None = None,
) -> Package:
    """Compile a model into a package. docs/api.md describes the arguments."""
    generation.require_relax("compile")
    if not isinstance(module_name, str) or not re.fullmatch(
        r"[A-Za-z][A-Za-z0-9_]{0,63}", module_name
    ):
        raise TargetError(
            f"the module name must be a letter, then up to 63 letters, digits or _, not {module_name!r}"
        )
    if rounding not in ROUNDINGS:
        raise TargetError(f"rounding must be one of {', '.join(ROUNDINGS)}, not {rounding!r}")
    if unknown := [kind for kind in dump_code if kind not in DUMP_KINDS]:
        raise TargetError(
            f"cannot dump {unknown[0]!r}; the kinds of code are {', '.join(DUMP_KINDS)}"
        )
    entry = choose_entry(read_model(model), signature, input_shapes)

    from tvm_tflite_ext import stages

    checked = stages.resolve(target, target_options)
    toolchain = stages.find_toolchain(
        checked, os.fspath(cross_compiler) if cross_compiler else None, cross_compiler_options
    )
    job = stages.Job(
        checked,
        toolchain,
        module_name,
        rounding,
        static_library,
        runner,
        dump_code,
        progress or (lambda *_: None),
    )
    return job.build(entry, strict)


def get_pipeline(target: Any = "native") -> Any:
    """The pass to give `tvm.compile` as `relax_pipeline`, so that TVM's VM runs our kernels."""
    generation.require_relax("get_pipeline")

    from tvm_tflite_ext import stages

    checked = stages.resolve(target)
    return stages.relax_pipeline(stages.instruction_set(checked), checked.tvm)
