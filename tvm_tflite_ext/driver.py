"""The public entry points of the compiler. They check their arguments before they load it."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal

from tvm_tflite_ext.base import generation
from tvm_tflite_ext.base.errors import TargetError, naming_lack_of_memory
from tvm_tflite_ext.base.garbage import collected_rarely
from tvm_tflite_ext.base.locks import using_tvm
from tvm_tflite_ext.base.progress import show_nothing
from tvm_tflite_ext.base.warning import LeftOutWarning, warn_caller
from tvm_tflite_ext.cache.key import key_of
from tvm_tflite_ext.cache.store import cached, ship
from tvm_tflite_ext.emit.module_name import check_module_name
from tvm_tflite_ext.model.entry import Entry
from tvm_tflite_ext.model.input_shapes import InputShapes
from tvm_tflite_ext.model.outputs import Outputs
from tvm_tflite_ext.model.reader import ModelSource, read_model
from tvm_tflite_ext.model.route import PRECISIONS, check_rounding
from tvm_tflite_ext.model.signatures import Carry, Signatures, select
from tvm_tflite_ext.model.variables import shared_with_others
from tvm_tflite_ext.model.weights import release_weights
from tvm_tflite_ext.runtime.package import Package

DUMP_KINDS = ("relax", "relay", "program", "schedule", "plan", "tir", "ll", "asm", "c")


@naming_lack_of_memory()
def compile(
    model: ModelSource,
    target: Any = "native",
    input_shapes: InputShapes | None = None,
    strict: bool = False,
    *,
    part: str | None = None,
    signature: str | None = None,
    signatures: Signatures | None = None,
    carry: Carry | None = None,
    max_elements: int | None = None,
    outputs: Outputs | None = None,
    module_name: str = "model",
    rounding: str = "exact",
    precision: str = "full",
    cross_compiler: str | os.PathLike[str] | Callable[..., object] | None = None,
    cross_compiler_options: str | Sequence[str] | None = None,
    target_options: Mapping[str, Any] | None = None,
    static_library: bool = False,
    shared_library: bool = False,
    runner: bool = False,
    server: bool = True,
    cache: bool | Literal["ship"] = False,
    dump_code: Collection[str] = (),
    progress: Callable[[str, int, int], None] | None = None,
) -> Package:
    """Compile a model into a package. docs/api.md describes the arguments."""
    check_module_name(module_name)
    _check_choices(rounding, precision, dump_code)
    arguments = input_shapes, signature, signatures, carry, max_elements, outputs
    selection = select(read_model(model, part), *arguments)
    _warn_of_shared_variables(selection.entries)

    @using_tvm()
    def build() -> Package:
        generation.require_relax("compile")

        from tvm_tflite_ext import stages

        checked = stages.resolve(target, target_options)
        toolchain = stages.find_toolchain(checked, cross_compiler, cross_compiler_options)
        job = stages.Job(
            target=checked,
            toolchain=toolchain,
            module_name=module_name,
            rounding=rounding,
            precision=precision,
            static_library=static_library,
            shared_library=shared_library,
            runner=runner,
            server=server,
            dump_code=dump_code,
            progress=progress or show_nothing,
        )
        with collected_rarely():
            return job.build(selection, strict)

    if not cache or dump_code:
        return build()
    options = {
        "target": target,
        "target_options": target_options,
        "cross_compiler": cross_compiler,
        "cross_compiler_options": cross_compiler_options,
        "module_name": module_name,
        "rounding": rounding,
        "precision": precision,
        "strict": strict,
        "files": (static_library, runner, server),
    }
    key = key_of(selection, options)
    checked_model = selection.entries[0].model
    keep = ship if cache == "ship" else cached
    package = keep(key, checked_model.name, build) if key else build()
    # An Interpreter keeps the model, but reads it again only to compile for other shapes.
    release_weights(checked_model)
    return package


@using_tvm()
def get_pipeline(target: Any = "native") -> Any:
    """The pass to give `tvm.compile` as `relax_pipeline`, so that TVM's VM runs our kernels."""
    generation.require_relax("get_pipeline")

    from tvm_tflite_ext import stages

    checked = stages.resolve(target)
    return stages.relax_pipeline(checked)


def _check_choices(rounding: str, precision: str, dump_code: Collection[str]) -> None:
    check_rounding(rounding)
    if precision not in PRECISIONS:
        raise TargetError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    for kind in dump_code:
        if kind not in DUMP_KINDS:
            known = ", ".join(DUMP_KINDS)
            raise TargetError(f"cannot dump {kind!r}; the kinds of code are {known}")


def _warn_of_shared_variables(entries: Sequence[Entry]) -> None:
    for key, variable in shared_with_others(entries).items():
        problem = f"signature {key!r} also uses the variable {variable.name!r}, but is left out"
        remedy = 'to share it, compile them together with signatures="all" (--signatures all)'
        warn_caller(f"{problem}; {remedy}", LeftOutWarning)
