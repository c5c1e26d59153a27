"""A program as a library: first its plan and its C, then its files."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.locks import no_fork
from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.emit.c_syntax import FILES
from tvm_tflite_ext.emit.elf import loaded_bytes
from tvm_tflite_ext.emit.header import header
from tvm_tflite_ext.emit.interface import Interface, Wiring
from tvm_tflite_ext.emit.kernel_set import KernelSet
from tvm_tflite_ext.emit.linker import INTERNAL_NAME, Linker
from tvm_tflite_ext.emit.objects import Objects
from tvm_tflite_ext.emit.source import source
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
    wiring: Wiring
    kernels: Mapping[str, PrimFunc]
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
        objects: Objects | None = None,
    ) -> "Library":
        """`objects` starts to compile each kernel as soon as it is written."""
        kernels = KernelSet(name, isa, target.tvm, foreign, objects.add if objects else None)
        with no_fork():
            plan = make_plan(program, kernels, budget)
        wiring = Wiring.of(interface, program, plan, target)
        if wiring.workspace_bytes > limits.WORKSPACE_BYTES:
            need = f"the model needs {wiring.workspace_bytes} bytes of workspace"
            raise UnsupportedModelError(f"{need}; the limit is {limits.WORKSPACE_BYTES}")
        return Library(name, wiring, kernels.functions, source(wiring))

    @property
    def target(self) -> Target:
        return self.wiring.target

    @property
    def schedule(self) -> Plan:
        return self.wiring.plan

    @property
    def workspace_bytes(self) -> int:
        return self.wiring.workspace_bytes

    def kernel_descriptions(self) -> tuple[KernelInfo, ...]:
        """For the manifest, in the order of a profile."""
        origins = (call.origin for call in self.schedule.calls())
        return tuple(
            KernelInfo(kernel=primitive, operators=list(operators), macs=highest(macs))
            for primitive, operators, macs in origins
        )

    def link(
        self, objects: Objects, toolchain: Toolchain, wanted: Collection[str], progress: Progress
    ) -> dict[str, bytes]:
        """The header, and the files of a package that are `wanted`."""
        objects.flush()
        folder = objects.folder
        for file in FILES.iterdir():
            (folder / file.name).write_bytes(file.read_bytes())
        (folder / "model.h").write_text(header(INTERNAL_NAME, self.wiring))
        (folder / "model.c").write_text(self.source)
        with (folder / "weights.bin").open("wb") as weights:
            weights.writelines(self.schedule.weights.pieces)
        linker = Linker(self.name, self.target, toolchain, folder)
        model = linker.compile("model")
        kernels = objects.finish(functools.partial(progress, "Compiling kernels"))

        progress("Linking", 0, 1)
        linked = [*kernels, model]
        if self.target.is_bare_metal:
            self.flash_bytes = sum(loaded_bytes((folder / file).read_bytes()) for file in linked)
        files = {names.HEADER: header(self.name, self.wiring).encode()}
        if names.STATIC_LIBRARY in wanted:
            files[names.STATIC_LIBRARY] = linker.static_library(linked)
        if names.SHARED_LIBRARY in wanted:
            files[names.SHARED_LIBRARY] = linker.shared_library(linked)
        if names.RUNNER in wanted:
            files[names.RUNNER] = linker.program(names.RUNNER, linked)
        if names.SERVER in wanted:
            files[names.SERVER] = linker.server(kernels)
        return files
