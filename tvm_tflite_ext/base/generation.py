"""Which generation of TVM is installed, found without importing it."""

import functools
import importlib.util
from pathlib import Path

from tvm_tflite_ext.base.errors import TargetError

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


def require_tvm() -> None:
    if not is_relay() and not _has("tirx"):
        raise TargetError("this needs Apache TVM: pip install 'apache-tvm>=0.27,<0.28'")


def require_relax(feature: str) -> None:
    require_tvm()
    if is_relay():
        cause = f"{feature} needs today's TVM (apache-tvm 0.27), but this TVM has Relay"
        raise TargetError(f"{cause}. Build with:\n{_RELAY_ROUTE}")
