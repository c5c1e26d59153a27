"""The stages of a compilation, in order."""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Mapping, Sequence

import tvm
from tvm import relax

from tvm_tflite_ext import plugin
from tvm_tflite_ext.base.errors import (
    TargetError,
    UnsupportedModelError,
    as_our_errors,
    operator_label,
)
from tvm_tflite_ext.base.sizes import Varying
from tvm_tflite_ext.base.warning import warn_caller
from tvm_tflite_ext.bridge import summary
from tvm_tflite_ext.bridge.carry import with_carry
from tvm_tflite_ext.bridge.origins import origins_of
from tvm_tflite_ext.bridge.relax.program import NeedsVmError
from tvm_tflite_ext.bridge.relax.runs import Compiler, with_our_kernels
from tvm_tflite_ext.bridge.relax.signatures import StaticProgram, lower_signatures, own_states
from tvm_tflite_ext.bridge.relax.state import expose_states
from tvm_tflite_ext.bridge.tvm_types import Module, Pass
from tvm_tflite_ext.bridge.views import ModelView, views_of
from tvm_tflite_ext.emit.library import Interface, Library, Progress, TargetSchedule
from tvm_tflite_ext.emit.objects import compiling
from tvm_tflite_ext.emit.relax_call import RelaxCall, relax_call
from tvm_tflite_ext.emit.vm import link_for_vm
from tvm_tflite_ext.emit.weight_limit import check_weight_limit
from tvm_tflite_ext.ir.primitives import SEED, STATUS
from tvm_tflite_ext.ir.printer import program_text
from tvm_tflite_ext.ir.program import Function, Program, State
from tvm_tflite_ext.kernels.isa import table as instruction_sets
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import functions
from tvm_tflite_ext.model.graph import Model
from tvm_tflite_ext.model.signatures import Selection
from tvm_tflite_ext.model.weights import release_weights, weight_bytes
from tvm_tflite_ext.passes.pipeline import optimize
from tvm_tflite_ext.plan.printer import plan_text
from tvm_tflite_ext.plan.tensors import ProgramTensors
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.manifest import Manifest, SignatureInfo, TensorInfo
from tvm_tflite_ext.runtime.package import Package
from tvm_tflite_ext.schedule.printer import schedule_text
from tvm_tflite_ext.schedule.stage import schedule_steps
from tvm_tflite_ext.targets import systems
from tvm_tflite_ext.targets.target import Target, resolve
from tvm_tflite_ext.targets.toolchain import Toolchain, find_toolchain

__all__ = ["Job", "find_toolchain", "instruction_set", "relax_pipeline", "resolve"]

# Kernels may have scratch memory up to this multiple of the live tensors.
_WORKSPACE_ALLOWANCE = 1.2
# The kinds of code that are the imported module. Scripts for the original tvmc ask for Relay.
_MODULE_KINDS = ("relax", "relay")


def instruction_set(target: Target, rounding: str = "exact") -> Isa:
    isa = instruction_sets.pick(target.architecture, target.features)
    l1_bytes, l2_bytes = (kibibytes << 10 for kibibytes in target.caches)
    is_fast = rounding == "fast"
    return dataclasses.replace(isa, l1_bytes=l1_bytes, l2_bytes=l2_bytes, rounds_in_float=is_fast)


def relax_pipeline(target: Target, rounding: str = "exact") -> Pass:
    """The stages of `Job.build` from the lowering to the kernels, inside a module for TVM's VM."""
    isa = instruction_set(target, rounding)

    def optimize_function(function: Function) -> Function:
        optimize(Program([function]), isa)
        return function

    @tvm.transform.module_pass(opt_level=0, name="TunedKernels")
    def run(module: Module, _: object) -> Module:
        numbers = itertools.count()

        def compile_function(function: Function) -> RelaxCall:
            prefix = f"tflite_ext_{next(numbers)}"
            return relax_call(function, isa, target.tvm, prefix)

        module = with_our_kernels(module, Compiler(optimize_function, compile_function))
        return relax.get_pipeline("default")(module)

    return run


@dataclasses.dataclass(frozen=True)
class Job:
    """The checked arguments of `compile`."""

    target: Target
    toolchain: Toolchain
    module_name: str
    rounding: str
    precision: str
    static_library: bool
    shared_library: bool
    runner: bool
    server: bool
    dump_code: Collection[str]
    progress: Progress

    @property
    def isas(self) -> dict[Target, Isa]:
        """From the best CPU down."""
        isas = {each: instruction_set(each, self.rounding) for each in self.target.variants}
        half_types = {isa.best_half_type(each.features) for each, isa in isas.items()}
        # A library has one program, so all of its CPUs must agree.
        if self.precision != "half" or len(half_types) > 1:
            return isas
        (half_type,) = half_types
        return {each: dataclasses.replace(isa, half_type=half_type) for each, isa in isas.items()}

    def build(self, selection: Selection, strict: bool) -> Package:
        if self.runner and not self.target.system.has_threads:
            remedy = "link the library into your own firmware or program"
            raise TargetError(f"a runner needs Linux, Windows or macOS; {remedy}")
        check_weight_limit(weight_bytes(selection.entries), self.target, self._wanted_files())
        with as_our_errors():
            self.progress("Importing", 0, 1)
            shows_module = any(kind in _MODULE_KINDS for kind in self.dump_code)
            views = views_of(selection.entries, strict, self.rounding, needs_bodies=shows_module)
            with self.target.tvm:
                imported = plugin.import_views(views)
                exposed = [expose_states(module) for module in imported]
                carried = with_carry(list(map(summary.signature_info, views)), selection.carry)
                states = own_states(exposed)
                manifest = self._manifest(views, carried.signatures, states)
                try:
                    lowered = lower_signatures(views, exposed, carried)
                except NeedsVmError as cause:
                    self._announce_vm(cause, shares_state=len(views) > 1 or bool(carried.states))
                    origins = origins_of(views, carried.signatures, states={})
                    manifest = manifest._replace(origins=origins)
                    return self._for_vm(ModelView(views[0].entry, strict, self.rounding), manifest)
            offered = summary.state_infos(views, carried.states, states)
            origins = origins_of(views, carried.signatures, offered)
            manifest = manifest._replace(origins=origins)
            model = selection.entries[0].model
            return self._for_static_executor(model, imported, lowered, offered, manifest)

    def _for_static_executor(
        self,
        model: Model,
        imported: Sequence[Module],
        lowered: StaticProgram,
        states: Mapping[str, TensorInfo],
        manifest: Manifest,
    ) -> Package:
        self.progress("Generating kernels", 0, 1)
        isas = self.isas
        # A library has one program, which suits its best CPU.
        program = optimize(lowered.program, next(iter(isas.values())))
        tensors = ProgramTensors(program)
        rooms = tensors.rooms(budget=int(manifest.live_tensor_bytes * _WORKSPACE_ALLOWANCE))
        schedules = [
            TargetSchedule(target, isa, schedule_steps(rooms, isa)) for target, isa in isas.items()
        ]
        # A pass may have narrowed a state.
        types = {state.key: state.initial.dtype.name for state in program.states}
        states = {key: dataclasses.replace(info, dtype=types[key]) for key, info in states.items()}
        interface = Interface(manifest.signatures, states)
        name, foreign = self.module_name, lowered.foreign
        release = functools.partial(release_weights, model)
        release()  # Choosing the schedules has read all the weights.
        with compiling(self.target, name) as objects:
            library = Library.of(name, tensors, schedules, foreign, interface, objects, release)
            files = library.link(objects, self.toolchain, self._wanted_files(), self.progress)
        manifest = manifest._replace(
            half_type=isas[self.target].half_type,
            workspace_bytes=library.workspace_bytes,
            flash_bytes=library.flash_bytes,
            stack_bytes=library.stack_bytes,
            weights=library.weights,
            kernels=library.kernel_descriptions(),
            messages=library.plan.messages,
            blames=library.plan.blames,
            has_state=bool(library.plan.resets),
            can_be_stopped=self.target.system.has_threads,
            states=tuple(states.values()),
        )
        code = {
            kind: self._dump(kind, imported, program, schedules, library) for kind in self.dump_code
        }
        return Package(manifest, files, code)

    def _announce_vm(self, cause: NeedsVmError, shares_state: bool) -> None:
        reason = f"{operator_label(cause.tag)} needs {cause.need}"
        if shares_state:
            limit = "TVM's VM, where a package has one signature and carries nothing"
            raise UnsupportedModelError(f"{reason}, so the model can only run on {limit}") from None
        if self.target.system is not systems.LINUX or self.static_library or self.runner:
            message = f"{reason}, so the model can only be a package for TVM's VM"
            raise UnsupportedModelError(message) from None
        message = f"{reason}, so the model is packaged for TVM's VM and has no C interface"
        warn_caller(message)

    def _for_vm(self, view: ModelView, manifest: Manifest) -> Package:
        """The model is imported again, since the VM may run portable bodies."""
        for kind in self.dump_code:
            if kind not in _MODULE_KINDS:
                raise UnsupportedModelError(f"a model for TVM's VM has no {kind} code to dump")
        signature = _vm_signature(manifest.signatures[0])
        imported = plugin.import_view(view)
        module, states = expose_states(imported)
        code = {kind: imported.script() for kind in self.dump_code}
        self.progress("Generating kernels", 0, 1)
        pipeline = relax_pipeline(self.target, self.rounding)
        files = link_for_vm(module, self.target, pipeline, states, self.toolchain)
        least = self.isas[self.target].name
        manifest = manifest._replace(
            executor="vm",
            signatures=(signature,),
            instruction_set=least,
            has_state=bool(states),
            has_unlisted_state=bool(states),
        )
        return Package(manifest, files, code)

    def _manifest(
        self,
        views: Sequence[ModelView],
        signatures: Sequence[SignatureInfo],
        states: Sequence[State],
    ) -> Manifest:
        """All but what the library will tell."""
        target = self.target
        keys = [state.key for state in states]
        return Manifest(
            module_name=self.module_name,
            executor="static",
            target=str(target),
            architecture=target.architecture,
            triple=target.triple,
            cpu=target.cpu,
            cpu_flags=_cpu_flags(target),
            newer_cpu_flags=tuple(map(_cpu_flags, target.newer)),
            instruction_set=" or ".join(dict.fromkeys(isa.name for isa in self.isas.values())),
            rounding=self.rounding,
            precision=self.precision,
            signatures=tuple(signatures),
            workspace_bytes=0,
            live_tensor_bytes=max(map(summary.live_tensor_bytes, views)),
            messages=tuple(message for state in states for message in state.messages),
            status_state=keys.index(STATUS) if STATUS in keys else None,
            seed_state=keys.index(SEED) if SEED in keys else None,
        )

    def _wanted_files(self) -> list[str]:
        target = self.target
        wanted = {
            names.STATIC_LIBRARY: target.is_bare_metal or self.static_library,
            names.SHARED_LIBRARY: self.shared_library,
            names.RUNNER: self.runner,
            names.SERVER: self.server and _is_ever_emulated(target),
        }
        return [name for name, is_wanted in wanted.items() if is_wanted]

    def _dump(
        self,
        kind: str,
        imported: Sequence[Module],
        program: Program,
        schedules: Sequence[TargetSchedule],
        library: Library,
    ) -> str:
        if kind in _MODULE_KINDS:
            return "\n\n".join(module.script() for module in imported)
        if kind == "program":
            return program_text(program)
        if kind == "schedule":
            return "\n".join(schedule_text(program, steps, isa) for _, isa, steps in schedules)
        if kind == "plan":
            return "\n".join(map(plan_text, library.wiring.plans))
        if kind == "c":
            return library.source
        return "\n".join(_kernel_code(kind, *each) for each in library.kernels.items())


def _cpu_flags(target: Target) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.flag for each in target.checked_features.values()))


def _kernel_code(kind: str, target: Target, kernels: Mapping[str, functions.PrimFunc]) -> str:
    if kind == "tir":
        return functions.as_module(kernels, target.tvm).script()
    return functions.to_llvm(kernels, target.tvm).inspect_source(kind)


def _is_ever_emulated(target: Target) -> bool:
    """A library for several CPUs is, on request, to try the kernels that this one passes over."""
    if target.is_android or target.system is systems.MACOS:
        return False
    return not target.is_host or bool(target.newer)


def _vm_signature(signature: SignatureInfo) -> SignatureInfo:
    """The VM tells an output's shape itself, and has no symbols to offer."""
    for info in signature.inputs:
        if info.varies:
            raise UnsupportedModelError(f"on TVM's VM, input {info.name!r} must have one size")
    outputs = []
    for info in signature.outputs:
        shape = tuple(-1 if isinstance(size, Varying) else size for size in info.shape)
        outputs.append(dataclasses.replace(info, shape=shape))
    return signature._replace(outputs=tuple(outputs))
