"""A program as a library: first its plan and its C, then its files."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.cleanup import temporary_folder
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.locks import no_fork
from tvm_tflite_ext.emit import c_text
from tvm_tflite_ext.emit.c_text import Interface
from tvm_tflite_ext.emit.elf import loaded_bytes
from tvm_tflite_ext.emit.kernel_set import KernelSet
from tvm_tflite_ext.emit.linker import INTERNAL_NAME, Linker
from tvm_tflite_ext.emit.objects import write_objects
from tvm_tflite_ext.ir.program import Program
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language.functions import PrimFunc
from tvm_tflite_ext.plan.plan import Plan
from tvm_tflite_ext.plan.schedule import make_plan
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.manifest import KernelInfo
from tvm_tflite_ext.targets.target import Target
from tvm_tflite_ext.targets.toolchain import Toolchain

__all__ = ["Interface", "Library", "Progress"]

# Is told a stage's name, the steps done and the steps in all.
Progress = Callable[[str, int, int], None]


@dataclass
class Library:
    """`link` sets `flash_bytes`, for bare metal."""

    name: str
    target: Target
    schedule: Plan
    kernels: Mapping[str, PrimFunc]
    interface: Interface
    source: str
    flash_bytes: int = 0

    @staticmethod
    def plan(
        name: str,
        target: Target,
        isa: Isa,
        program: Program,
        foreign: Mapping[str, PrimFunc],
        interface: Interface,
        budget: int,
    ) -> "Library":
        kernels = KernelSet(name, isa, target.tvm, foreign)
        with no_fork():
            plan = make_plan(program, kernels, budget)
        if plan.workspace_bytes > limits.WORKSPACE_BYTES:
            need = f"the model needs {plan.workspace_bytes} bytes of workspace"
            raise UnsupportedModelError(f"{need}; the limit is {limits.WORKSPACE_BYTES}")
        source = c_text.source(target, plan)
        return Library(name, target, plan, kernels.functions, interface, source)

    @property
    def workspace_bytes(self) -> int:
        return c_text.workspace_bytes(self.schedule)

    def kernel_descriptions(self) -> tuple[KernelInfo, ...]:
        """For the manifest, in the order of a profile."""
        origins = (call.origin for call in self.schedule.calls())
        return tuple(
            KernelInfo(kernel=primitive, operators=list(operators), macs=macs)
            for primitive, operators, macs in origins
        )

    def link(
        self, toolchain: Toolchain, wanted: Collection[str], progress: Progress
    ) -> dict[str, bytes]:
        """The header, and the files of a package that are `wanted`."""
        with temporary_folder() as folder:
            for file in c_text.FILES.iterdir():
                (folder / file.name).write_bytes(file.read_bytes())
            (folder / "model.h").write_text(self._header(INTERNAL_NAME))
            (folder / "model.c").write_text(self.source)
            (folder / "weights.bin").write_bytes(self.schedule.weights)
            report = functools.partial(progress, "Compiling kernels")
            kernels = write_objects(self.kernels, self.target.tvm, folder, self.name, report)

            progress("Linking", 0, 1)
            linker = Linker(self.name, self.target, toolchain, folder)
            objects = [*kernels, linker.compile("model")]
            if self.target.is_bare_metal:
                contents = ((folder / file).read_bytes() for file in objects)
                self.flash_bytes = sum(map(loaded_bytes, contents))
            files = {names.HEADER: self._header(self.name).encode()}
            if names.STATIC_LIBRARY in wanted:
                files[names.STATIC_LIBRARY] = linker.static_library(objects)
            if names.SHARED_LIBRARY in wanted:
                files[names.SHARED_LIBRARY] = linker.shared_library(objects)
            if names.RUNNER in wanted:
                files[names.RUNNER] = linker.program(names.RUNNER, objects)
            if names.SERVER in wanted:
                files[names.SERVER] = linker.server(kernels)
            return files

    def _header(self, name: str) -> str:
        return c_text.header(name, self.target, self.schedule, self.interface)
