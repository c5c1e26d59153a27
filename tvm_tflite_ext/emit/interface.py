"""What a library offers its callers, and what it keeps in the workspace to do so."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.arithmetic import ALIGNMENT, aligned
from tvm_tflite_ext.ir.program import Program
from tvm_tflite_ext.plan.plan import Plan
from tvm_tflite_ext.runtime.manifest import SignatureInfo, TensorInfo
from tvm_tflite_ext.targets.target import Target

# How the key of a variable tensor's state starts.
_VARIABLE_TENSOR = "tensor "
_SIZE_BYTES = 4


class Interface(NamedTuple):
    """A signature for each of a program's functions, and the states to offer, by their keys."""

    signatures: Sequence[SignatureInfo]
    states: Mapping[str, TensorInfo]


class Variant(NamedTuple):
    """The plan for one of the CPUs that a library has kernels for."""

    target: Target
    instruction_set: str
    plan: Plan


@dataclass(frozen=True)
class Wiring:
    """An interface on a plan for each CPU, from the best down.

    A change of a signature's input sizes clears its variable tensors, but for those that the caller
    has written since. So the plans' workspace is followed by a history: the sizes of each such
    signature's last run, and then a mark for each state. A model that clears nothing has none.
    """

    interface: Interface
    variants: Sequence[Variant]
    # For each signature, the keys of the states that a change of size clears.
    cleared: Sequence[Sequence[str]]
    # Firmware pays no flash for what one signature of fixed shapes does not need.
    is_minimal: bool
    # Tells this model from any other of the same name.
    fingerprint: int = 0

    @staticmethod
    def of(interface: Interface, program: Program, variants: Sequence[Variant]) -> "Wiring":
        cleared = []
        for signature, function in zip(interface.signatures, program.functions, strict=True):
            keys = function.state_writes if signature.first_axes() else ()
            cleared.append([key for key in keys if key.startswith(_VARIABLE_TENSOR)])
        first, *others = interface.signatures
        is_minimal = variants[-1].target.is_bare_metal and not others and not first.varies
        return Wiring(interface, variants, cleared, is_minimal)

    @property
    def target(self) -> Target:
        """The least CPU."""
        return self.variants[-1].target

    @property
    def plans(self) -> list[Plan]:
        return [variant.plan for variant in self.variants]

    @property
    def plan(self) -> Plan:
        """For what all plans have in common: weights, states, symbols, messages, calls' origins."""
        return self.variants[0].plan

    @property
    def links_weights(self) -> bool:
        """Whether the library holds its weights. Otherwise they are a file beside it."""
        return self.plan.weights.size <= limits.LINKED_WEIGHT_BYTES

    @property
    def history_offset(self) -> int:
        return aligned(max(plan.workspace_bytes for plan in self.plans))

    @property
    def history_bytes(self) -> int:
        if not any(self.cleared):
            return 0
        return self.marks_offset + len(self.interface.states) - self.history_offset

    @functools.cached_property
    def last_sizes_offsets(self) -> list[int]:
        """Where each signature's last sizes start, followed by where all of them end."""
        lengths = [
            len(signature.first_axes()) * _SIZE_BYTES if keys else 0
            for signature, keys in zip(self.interface.signatures, self.cleared, strict=True)
        ]
        return list(itertools.accumulate(lengths, initial=self.history_offset))

    @property
    def marks_offset(self) -> int:
        return self.last_sizes_offsets[-1]

    @property
    def workspace_bytes(self) -> int:
        """The size is never 0, since C has no empty arrays."""
        return max(self.history_offset + aligned(self.history_bytes), ALIGNMENT)
