"""Linking a program into a library, with the programs that run it."""

import functools
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.arithmetic import ALIGNMENT
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.emit import c_text
from tvm_tflite_ext.emit.elf import loaded_bytes
from tvm_tflite_ext.emit.kernel_set import KernelSet
from tvm_tflite_ext.emit.objects import write_objects
from tvm_tflite_ext.ir.program import Program
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language.functions import PrimFunc
from tvm_tflite_ext.plan.plan import Plan
from tvm_tflite_ext.plan.schedule import make_plan
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.manifest import TensorInfo
from tvm_tflite_ext.targets.target import Target
from tvm_tflite_ext.targets.toolchain import Toolchain

Progress = Callable[[str, int, int], None]
_PUBLIC = ("init", "run", "error", "pool_create", "pool_destroy", "run_parallel", "profile")
_SYSTEM_LIBRARIES = ("-lm", "-pthread")


@dataclass
class Library:
    name: str
    target: Target
    schedule: Plan
    kernels: Mapping[str, PrimFunc]
    workspace_bytes: int
    header: str
    source: str
    flash_bytes: int = 0

    @staticmethod
    def plan(
        name: str,
        target: Target,
        isa: Isa,
        program: Program,
        foreign: Mapping[str, Any],
        tensors: tuple[Sequence[TensorInfo], Sequence[TensorInfo]],
        budget: int,
    ) -> "Library":
        kernels = KernelSet(name, isa, target.tvm, foreign)
        plan = make_plan(program, kernels, budget)
        workspace = max(plan.workspace_bytes, ALIGNMENT)
        if workspace > limits.WORKSPACE_BYTES:
            raise UnsupportedModelError(
                f"the model needs {workspace} bytes of workspace; the limit is {limits.WORKSPACE_BYTES}"
            )
        header = c_text.header(name, target, workspace, len(list(plan.calls())), *tensors)
        source = c_text.source(name, target, plan)
        return Library(name, target, plan, kernels.functions, workspace, header, source)

    def kernel_descriptions(self) -> tuple[dict[str, Any], ...]:
        """For the manifest, in the order of a profile."""
        origins = (call.origin for call in self.schedule.calls())
        return tuple(
            {"kernel": primitive, "operators": list(operators), "macs": macs}
            for primitive, operators, macs in origins
        )

    def link(
        self, toolchain: Toolchain, wanted: Collection[str], progress: Progress
    ) -> dict[str, bytes]:
        """The header, and the files of a package that are `wanted`."""
        with tempfile.TemporaryDirectory(prefix="tvm-tflite-") as temporary:
            folder = Path(temporary)
            for file in c_text.FILES.iterdir():
                (folder / file.name).write_bytes(file.read_bytes())
            (folder / names.HEADER).write_text(self.header)
            (folder / "model.c").write_text(self.source)
            (folder / "weights.bin").write_bytes(self.schedule.weights)
            (folder / "exports.map").write_text(
                f"{{ global: {''.join(f'{self.name}_{s}; ' for s in _PUBLIC)}local: *; }};"
            )
            report = functools.partial(progress, "Compiling kernels")
            objects = write_objects(self.kernels, self.target.tvm, folder, self.name, report)
            progress("Linking", 0, 1)
            objects.append(self._compile(toolchain, folder, "model"))
            if self.target.is_bare_metal:
                self.flash_bytes = sum(
                    loaded_bytes((folder / file).read_bytes()) for file in objects
                )
            if names.STATIC_LIBRARY in wanted:
                toolchain.archive(folder, names.STATIC_LIBRARY, objects)
            if names.SHARED_LIBRARY in wanted:
                flags = (
                    "-shared",
                    "-s",
                    "-Wl,--version-script=exports.map",
                    "-Wl,-z,defs",
                    "-Wl,-z,noexecstack",
                )
                toolchain.compile(
                    folder, *flags, "-o", names.SHARED_LIBRARY, *objects, *_SYSTEM_LIBRARIES
                )
            for program, linked in (
                (names.RUNNER, objects),
                (names.SERVER, [names.SHARED_LIBRARY]),
            ):
                if program in wanted:
                    toolchain.compile(
                        folder,
                        "-s",
                        "-o",
                        program,
                        self._compile(toolchain, folder, program),
                        *linked,
                        *_SYSTEM_LIBRARIES,
                    )
            return {file: (folder / file).read_bytes() for file in (names.HEADER, *sorted(wanted))}

    def _compile(self, toolchain: Toolchain, folder: Path, stem: str) -> str:
        flags = [
            "-O1",
            "-g0",
            "-std=gnu11",
            "-ffreestanding" if self.target.is_bare_metal else "-fPIC",
            "-fno-sanitize=all",
        ]
        defines = f"-DMODULE={self.name}", f"-DMODULE_UPPER={self.name.upper()}"
        toolchain.compile(
            folder, *flags, *defines, "-x", "c", "-c", f"{stem}.c", "-o", f"{self.name}_{stem}.o"
        )
        return f"{self.name}_{stem}.o"
