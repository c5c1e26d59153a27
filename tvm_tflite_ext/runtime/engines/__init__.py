"""The three ways to run a package: in this process, under an emulator, or on TVM's VM."""

import platform
from collections.abc import Mapping

from tvm_tflite_ext.base.errors import PackageError
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.engines.emulated import EmulatedEngine
from tvm_tflite_ext.runtime.engines.engine import Engine, follow_forks
from tvm_tflite_ext.runtime.engines.native import NativeEngine
from tvm_tflite_ext.runtime.engines.vm import VmEngine
from tvm_tflite_ext.runtime.manifest import Manifest


def start(manifest: Manifest, files: Mapping[str, bytes], threads: int) -> Engine:
    engine = _fitting_engine(manifest, files, threads)
    follow_forks(engine)
    return engine


def _fitting_engine(manifest: Manifest, files: Mapping[str, bytes], threads: int) -> Engine:
    triple = manifest.triple
    if names.SHARED_LIBRARY not in files:
        remedy = "link its library into your firmware"
        raise PackageError(f"a package for {triple} cannot run here; {remedy}")
    is_host = platform.system() == "Linux" and platform.machine().startswith(manifest.architecture)
    if manifest.executor != "static":
        if is_host:
            return VmEngine(manifest, files)
        raise PackageError(f"this package needs TVM's VM on {triple}, which cannot be emulated")
    if is_host:
        return NativeEngine(manifest, files, threads)
    if names.SERVER in files:
        return EmulatedEngine(manifest, files, threads)
    raise PackageError(f"this package runs only on {triple}; it has no server for an emulator")
