"""A program as a library: first its plans and its C, then its files."""

import dataclasses
import functools
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.emit import exports, firmware
from tvm_tflite_ext.emit.c_syntax import copy_files
from tvm_tflite_ext.emit.elf import loaded_bytes
from tvm_tflite_ext.emit.header import header, internal_header
from tvm_tflite_ext.emit.interface import Interface, Variant, Wiring
from tvm_tflite_ext.emit.kernel_set import KernelSet
from tvm_tflite_ext.emit.linker import Linker
from tvm_tflite_ext.emit.objects import Objects
from tvm_tflite_ext.emit.source import source
from tvm_tflite_ext.emit.weight_limit import check_weight_limit
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language.functions import PrimFunc
from tvm_tflite_ext.kernels.schedules import Scheduled
from tvm_tflite_ext.plan.plan import Plan
from tvm_tflite_ext.plan.planner import make_plan
from tvm_tflite_ext.plan.tensors import ProgramTensors
from tvm_tflite_ext.plan.weights import Weights
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.manifest import KernelInfo, WeightsInfo
from tvm_tflite_ext.targets.target import Target
from tvm_tflite_ext.targets.toolchain import Toolchain

__all__ = ["Interface", "Library", "Progress", "TargetSchedule"]

# Is told a stage's name, the steps done and the steps in all.
Progress = Callable[[str, int, int], None]


class TargetSchedule(NamedTuple):
    """How a program's steps run on one CPU."""

    target: Target
    isa: Isa
    steps: Mapping[Step, Scheduled]


@dataclass
class Library:
    """`link` sets `weights` for Linux, and `flash_bytes` and `stack_bytes` for bare metal."""

    name: str
    wiring: Wiring
    kernels: Mapping[Target, Mapping[str, PrimFunc]]
    source: str
    flash_bytes: int = 0
    stack_bytes: int = 0
    weights: WeightsInfo | None = None

    @staticmethod
    def of(
        name: str,
        tensors: ProgramTensors,
        schedules: Sequence[TargetSchedule],
        foreign: Mapping[str, PrimFunc],
        interface: Interface,
        objects: Objects,
        release_sources: Callable[[], None] = lambda: None,
    ) -> "Library":
        """`schedules` go from the best CPU down. `objects` compiles each new kernel at once."""
        kernels: dict[Target, Mapping[str, PrimFunc]] = {}
        variants: list[Variant] = []
        kernel_keys: list[object] = []
        with (objects.folder / names.WEIGHTS).open("wb") as file:
            weights = Weights(file, release_sources)
            for number, (target, isa, steps) in enumerate(schedules):
                prefix = f"{name}_{number}" if len(schedules) > 1 else name
                on_new = functools.partial(objects.add, target)
                kernel_set = KernelSet(prefix, target.tvm, foreign, on_new)
                plan = make_plan(tensors, kernel_set.calls(steps), isa, weights)
                variants.append(Variant(target, isa.name, plan))
                kernels[target] = kernel_set.functions
                kernel_keys += kernel_set.written
            # All plans share the one block, which is complete only now.
            block = weights.content()
        variants = [
            each._replace(plan=dataclasses.replace(each.plan, weights=block)) for each in variants
        ]
        wiring = Wiring.of(interface, tensors.program, variants)
        if wiring.workspace_bytes > limits.WORKSPACE_BYTES:
            need = f"the model needs {wiring.workspace_bytes} bytes of workspace"
            raise UnsupportedModelError(f"{need}; the limit is {limits.WORKSPACE_BYTES}")
        facts = internal_header(wiring), source(wiring), kernel_keys
        wiring = dataclasses.replace(wiring, fingerprint=zlib.crc32(repr(facts).encode()))
        return Library(name, wiring, kernels, source(wiring))

    @property
    def target(self) -> Target:
        return self.wiring.target

    @property
    def plan(self) -> Plan:
        return self.wiring.plan

    @property
    def workspace_bytes(self) -> int:
        return self.wiring.workspace_bytes

    def kernel_descriptions(self) -> tuple[KernelInfo, ...]:
        """Describe the kernels for the manifest, in the order of a profile."""
        origins = (call.origin for call in self.plan.calls())
        return tuple(
            KernelInfo(kernel=primitive, operators=list(operators), macs=highest(macs))
            for primitive, operators, macs in origins
        )

    def link(
        self, objects: Objects, toolchain: Toolchain, wanted: Collection[str], progress: Progress
    ) -> dict[str, Content]:
        """Make the header, any shared library, and the other files that are `wanted`."""
        check_weight_limit(self.plan.weights.size, self.target, wanted)
        objects.flush()
        folder = objects.folder
        copy_files(folder)
        _write_c(folder, self.wiring, self.source)
        linker = Linker(self.name, self.target, toolchain, folder)
        model = linker.compile("model")
        compiled = objects.finish(functools.partial(progress, "Compiling kernels"))
        kernels = [file.name for file in compiled]

        progress("Linking", 0, 1)
        linked = [*kernels, model]
        if self.target.is_bare_metal:
            for file in linked:
                firmware.drop_stack_note(folder / file)
            self.flash_bytes = sum(loaded_bytes((folder / file).read_bytes()) for file in linked)
            largest_frame = max((file.stack_bytes for file in compiled), default=0)
            self.stack_bytes = firmware.stack_bytes(self.plan, largest_frame)
        public_header = header(self.name, self.wiring, self.stack_bytes)
        files: dict[str, Content] = {names.HEADER: public_header.encode()}
        if names.STATIC_LIBRARY in wanted:
            files[names.STATIC_LIBRARY] = linker.static_library(linked)
        own_names = exports.own_names(self.name, self.wiring)
        files |= linker.shared_library(linked, [*own_names, *own_names.values()])
        if names.RUNNER in wanted:
            files[names.RUNNER] = linker.program(names.RUNNER, linked)
        if names.SERVER in wanted:
            files |= self._server(linker, kernels)
        if not self.wiring.links_weights:
            files[names.WEIGHTS] = linker.content(names.WEIGHTS)
            self.weights = WeightsInfo(names.WEIGHTS, 0, self.plan.weights.size)
        elif names.SHARED_LIBRARY in files:
            self.weights = self._find_weights(linker)
        return files

    def _find_weights(self, linker: Linker) -> WeightsInfo:
        """In the library they are followed by their hash, which c/weights.h puts there."""
        block = self.plan.weights
        end = linker.last_position(names.SHARED_LIBRARY, block.digest.encode())
        return WeightsInfo(names.SHARED_LIBRARY, end - block.size, block.size)

    def _server(self, linker: Linker, kernels: Sequence[str]) -> dict[str, Content]:
        if self.wiring.is_minimal:
            # It needs the tables that firmware is spared.
            whole = dataclasses.replace(self.wiring, is_minimal=False)
            _write_c(linker.folder, whole, source(whole))
        return linker.server(kernels)


def _write_c(folder: Path, wiring: Wiring, model_source: str) -> None:
    (folder / "model.h").write_text(internal_header(wiring))
    (folder / "model.c").write_text(model_source)
