"""The stages of a compilation, in order."""

import dataclasses
import warnings
from collections.abc import Collection
from typing import Any

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.errors import (
    TargetError,
    UnsupportedModelError,
    as_our_errors,
    operator_label,
)
from tvm_tflite_ext.base.locks import tvm_lock
from tvm_tflite_ext.bridge import hook, summary
from tvm_tflite_ext.bridge.lift import Opaque
from tvm_tflite_ext.bridge.pipeline import relax_pipeline, static_program
from tvm_tflite_ext.bridge.state import expose_states
from tvm_tflite_ext.bridge.views import ModelView
from tvm_tflite_ext.emit.library import Library, Progress
from tvm_tflite_ext.emit.vm import link_for_vm
from tvm_tflite_ext.ir.primitives import STATUS
from tvm_tflite_ext.ir.printer import program_text
from tvm_tflite_ext.ir.program import Program
from tvm_tflite_ext.kernels import isa as instruction_sets
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import functions
from tvm_tflite_ext.model.entry import Entry
from tvm_tflite_ext.plan.printer import plan_text
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.manifest import Manifest
from tvm_tflite_ext.runtime.package import Package
from tvm_tflite_ext.targets.features import CHECKED
from tvm_tflite_ext.targets.target import Target, resolve
from tvm_tflite_ext.targets.toolchain import Toolchain, find_toolchain

__all__ = ["Job", "find_toolchain", "instruction_set", "relax_pipeline", "resolve"]

# Kernels may have scratch memory up to this multiple of the live tensors.
_WORKSPACE_ALLOWANCE = 1.2


def instruction_set(target: Target, rounding: str = "exact") -> Isa:
    return dataclasses.replace(
        instruction_sets.pick(target.architecture, target.features),
        rounds_in_float=rounding == "fast",
    )


@dataclasses.dataclass(frozen=True)
class Job:
    target: Target
    toolchain: Toolchain
    module_name: str
    rounding: str
    static_library: bool
    runner: bool
    dump_code: Collection[str]
    progress: Progress

    def build(self, entry: Entry, strict: bool) -> Package:
        if self.runner and self.target.is_bare_metal:
            raise TargetError(
                "a runner needs Linux; on a microcontroller, link the library into your firmware"
            )
        with as_our_errors():
            return self._build(ModelView(entry, strict))

    def _build(self, view: ModelView) -> Package:
        self.progress("Importing", 0, 1)
        isa = instruction_set(self.target, self.rounding)
        with tvm_lock, self.target.tvm:
            imported = hook.import_view(view)
            module, states = expose_states(imported)
            manifest = self._manifest(view, isa, states)
            program, foreign = static_program(module, states)
        self.progress("Generating kernels", 0, 1)
        for step in program.walk():
            if isinstance(step.primitive, Opaque):
                self._announce_vm(step.sources[0], step.primitive.reason)
                with tvm_lock:
                    files = link_for_vm(module, self.target, isa, states, self.toolchain)
                return Package(
                    dataclasses.replace(manifest, executor="vm"),
                    files,
                    self._dumps(imported, program, None),
                )
        for info, buffer in zip(manifest.outputs, program.functions[0].outputs, strict=False):
            # Callers size their buffers by the manifest, and TVM's legalization can widen a type.
            if buffer.bytes != info.bytes:
                raise UnsupportedModelError(
                    f"TVM computes output {info.name!r} as {buffer.dtype}, not {info.dtype}"
                )
        budget = int(manifest.live_tensor_bytes * _WORKSPACE_ALLOWANCE)
        library = Library.plan(
            self.module_name,
            self.target,
            isa,
            program,
            foreign,
            (manifest.inputs, manifest.outputs),
            budget,
        )
        files = library.link(self.toolchain, self._wanted_files(), self.progress)
        manifest = dataclasses.replace(
            manifest,
            workspace_bytes=library.workspace_bytes,
            flash_bytes=library.flash_bytes,
            kernels=library.kernel_descriptions(),
        )
        return Package(manifest, files, self._dumps(imported, program, library))

    def _manifest(self, view: ModelView, isa: Isa, states: list[Any]) -> Manifest:
        live, target, keys = (
            summary.live_tensor_bytes(view),
            self.target,
            [state.key for state in states],
        )
        if live > limits.WORKSPACE_BYTES:
            raise UnsupportedModelError(
                f"the model keeps {live} bytes of tensors alive; the workspace limit is {limits.WORKSPACE_BYTES}"
            )
        return Manifest(
            module_name=self.module_name,
            executor="static",
            target=str(target),
            architecture=target.architecture,
            triple=target.triple,
            cpu=target.cpu,
            cpu_flags=tuple(
                f.flag
                for name, f in CHECKED.get(target.architecture, {}).items()
                if name in target.features
            ),
            instruction_set=isa.name,
            rounding=self.rounding,
            inputs=summary.tensor_infos(view, is_input=True),
            outputs=summary.tensor_infos(view, is_input=False),
            workspace_bytes=0,
            live_tensor_bytes=live,
            messages=tuple(message for state in states for message in state.messages),
            status_state=keys.index(STATUS) if STATUS in keys else None,
        )

    def _announce_vm(self, tag: str, reason: str) -> None:
        cause = f"{operator_label(tag)} needs {reason}"
        if self.target.is_bare_metal or self.static_library or self.runner:
            raise UnsupportedModelError(f"{cause}, so the model can only be a package for TVM's VM")
        warnings.warn(
            f"{cause}, so the model is packaged for TVM's VM and has no C interface", stacklevel=5
        )

    def _wanted_files(self) -> list[str]:
        target = self.target
        wanted = {
            names.SHARED_LIBRARY: not target.is_bare_metal,
            names.STATIC_LIBRARY: target.is_bare_metal or self.static_library,
            names.RUNNER: self.runner,
            names.SERVER: not (target.is_bare_metal or target.is_android or target.is_host),
        }
        return [name for name, is_wanted in wanted.items() if is_wanted]

    def _dumps(self, imported: Any, program: Program, library: Library | None) -> dict[str, str]:
        code = {kind: imported.script() for kind in self.dump_code if kind in ("relax", "relay")}
        for kind in (kind for kind in self.dump_code if kind not in code):
            if library is None:
                raise UnsupportedModelError(f"a model for TVM's VM has no {kind} code to dump")
            kernels = library.kernels
            if kind == "program":
                code[kind] = program_text(program)
            elif kind == "plan":
                code[kind] = plan_text(library.schedule)
            elif kind in ("c", "tir"):
                code[kind] = (
                    library.source
                    if kind == "c"
                    else functions.as_module(kernels, self.target.tvm).script()
                )
            else:
                code[kind] = functions.to_llvm(kernels, self.target.tvm).inspect_source(kind)
        return code
