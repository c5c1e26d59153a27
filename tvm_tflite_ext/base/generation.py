"""Which generation of TVM is installed, found without importing it."""

import functools
import importlib.metadata
import importlib.util
from pathlib import Path

from tvm_tflite_ext.base.errors import MissingTvmError, TargetError

_RELAX_RELEASE = "0.27"
_RELAY_ROUTE = """  mod, params = tvm_tflite_ext.from_tflite(model)
  library = tvm.relay.build(mod, target="llvm", params=params)"""


def _has(module: str) -> bool:
    spec = importlib.util.find_spec("tvm")
    if spec is None:
        return False
    folders = spec.submodule_search_locations or ()
    return any(Path(folder, module).is_dir() for folder in folders)


@functools.cache
def is_relay() -> bool:
    return _has("relay")


@functools.cache
def _version() -> str:
    """The version is empty for a build that pip does not know, which is taken on trust."""
    try:
        return importlib.metadata.version("apache-tvm")
    except importlib.metadata.PackageNotFoundError:
        return ""


def require_tvm() -> None:
    if is_relay():
        return
    remedy = "pip install 'apache-tvm>=0.27,<0.28'"
    if not _has("relax"):
        raise MissingTvmError(f"this needs Apache TVM: {remedy}")
    is_other_release = _version() and _version().split(".")[:2] != _RELAX_RELEASE.split(".")
    if is_other_release or not _has("tirx"):
        found = f"TVM {_version()}" if is_other_release else "this TVM"
        supported = f"{_RELAX_RELEASE}, and those with Relay"
        raise TargetError(f"{found} is not supported; the supported ones are {supported}: {remedy}")


def require_relax(feature: str) -> None:
    require_tvm()
    if is_relay():
        cause = f"{feature} needs today's TVM (apache-tvm 0.27), but this TVM has Relay"
        raise TargetError(f"{cause}. Build with:\n{_RELAY_ROUTE}")
