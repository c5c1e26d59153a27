"""What a package says about itself. docs/package-format.md describes it."""

import dataclasses
import hashlib
import json
import math
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypedDict

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.errors import PackageError, last_line
from tvm_tflite_ext.base.version import VERSION

FORMAT = "tvm-tflite-ext"
FORMAT_VERSION = 1

# The members of a package.
MANIFEST = "manifest.json"
HEADER = "model.h"
SHARED_LIBRARY = "model.so"
STATIC_LIBRARY = "model.a"
RUNNER = "runner"
SERVER = "server"

_JsonObject: TypeAlias = dict[str, Any]


def state_file(index: int) -> str:
    return f"state_{index}.npy"


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. `aliases` are its names in the signature.

    A size of -1 is known only at run time.
    """

    name: str
    shape: Shape
    dtype: str
    aliases: tuple[str, ...] = ()
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()
    axis: int = 0

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * dtypes.item_size(self.dtype)

    def __str__(self) -> str:
        text = f"{self.dtype} {list(self.shape)}"
        if len(self.scales) == 1:
            text += f", scale {self.scales[0]:.6g}, zero point {self.zero_points[0]}"
        return text


class KernelInfo(TypedDict):
    """What a profile says about a kernel, apart from its time."""

    kernel: str
    operators: list[str]
    macs: int


@dataclass(frozen=True)
class Manifest:
    module_name: str
    executor: str
    target: str
    architecture: str
    triple: str
    cpu: str
    # The names in /proc/cpuinfo of the features that the kernels may use.
    cpu_flags: tuple[str, ...]
    instruction_set: str
    rounding: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    workspace_bytes: int
    live_tensor_bytes: int
    # For bare metal only.
    flash_bytes: int = 0
    # The texts of the run-time checks, by status from 1.
    messages: tuple[str, ...] = ()
    # Which of the VM's states holds that status.
    status_state: int | None = None
    kernels: tuple[KernelInfo, ...] = field(default=(), repr=False)
    written_by: str = VERSION

    def dumps(self, checksums: dict[str, str]) -> bytes:
        fields = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            **dataclasses.asdict(self),
            "files": checksums,
        }
        return json.dumps({**fields, "checksum": _checksum(fields)}, indent=1).encode()

    @staticmethod
    def loads(content: bytes) -> tuple["Manifest", dict[str, str]]:
        """With the checksum of each other member."""
        try:
            fields = json.loads(content)
            is_intact = fields.pop("checksum", None) == _checksum(fields)
            _check_format(fields.pop("format"), fields.pop("format_version", None))
            if not is_intact:
                raise PackageError("its manifest is damaged: it fails its checksum")
            checksums = dict(fields.pop("files"))
            for side in ("inputs", "outputs"):
                fields[side] = [TensorInfo(**_with_tuples(tensor)) for tensor in fields[side]]
            return Manifest(**_with_tuples(fields)), checksums
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise PackageError(f"its manifest is damaged ({last_line(error)})") from None


def _check_format(name: str, version: int) -> None:
    if name != FORMAT:
        raise PackageError("its manifest belongs to another program")
    if version > FORMAT_VERSION:
        origin = "comes from a newer release of tvm-tflite-ext"
        raise PackageError(f"its format version, {version}, {origin}; upgrade")
    if version != FORMAT_VERSION:
        raise PackageError(f"its format version, {version}, is unknown")


def _checksum(fields: _JsonObject) -> str:
    """The executor sizes its buffers from the manifest, so a changed number must not pass."""
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _with_tuples(fields: _JsonObject) -> _JsonObject:
    tuples = {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
    return {**fields, **tuples}
