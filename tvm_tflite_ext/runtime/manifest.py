"""What a package says about itself. docs/package-format.md describes it."""

import dataclasses
import hashlib
import json
import math
from dataclasses import dataclass, field
from typing import Any

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.errors import PackageError, last_line
from tvm_tflite_ext.base.version import VERSION

FORMAT, FORMAT_VERSION = "tvm-tflite-ext", 1
MANIFEST, HEADER, SHARED_LIBRARY, STATIC_LIBRARY = "manifest.json", "model.h", "model.so", "model.a"
RUNNER, SERVER = "runner", "server"


def state_file(index: int) -> str:
    return f"state_{index}.npy"


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. A size of -1 is known only at run time. `aliases` are its names in the signature."""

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
        quantized = (
            f", scale {self.scales[0]:.6g}, zero point {self.zero_points[0]}"
            if len(self.scales) == 1
            else ""
        )
        return f"{self.dtype} {list(self.shape)}{quantized}"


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
    # The failed run-time checks, by status from 1, and which of the VM's states holds that status.
    messages: tuple[str, ...] = ()
    status_state: int | None = None
    kernels: tuple[dict[str, Any], ...] = field(default=(), repr=False)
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
        try:
            fields = json.loads(content)
            is_intact = fields.pop("checksum", None) == _checksum(fields)
            if fields.pop("format") != FORMAT:
                raise PackageError("its manifest belongs to another program")
            version = fields.pop("format_version")
            if version != FORMAT_VERSION:
                known = (
                    "comes from a newer release of tvm-tflite-ext; upgrade"
                    if version > FORMAT_VERSION
                    else "is unknown"
                )
                raise PackageError(f"its format version, {version}, {known}")
            if not is_intact:
                raise PackageError("its manifest is damaged: it fails its checksum")
            checksums = dict(fields.pop("files"))
            for side in ("inputs", "outputs"):
                fields[side] = [TensorInfo(**_with_tuples(tensor)) for tensor in fields[side]]
            return Manifest(**_with_tuples(fields)), checksums
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise PackageError(f"its manifest is damaged ({last_line(error)})") from None


def _checksum(fields: dict[str, Any]) -> str:
    """The executor sizes its buffers from the manifest, so a changed number must not pass."""
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
    }
