"""The three ways to run a package: in this process, under an emulator, or on TVM's VM."""

import platform
from collections.abc import Mapping

from tvm_tflite_ext.base.errors import PackageError
from tvm_tflite_ext.base.machine import chosen_core, host_architecture
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.engines.engine import Engine, follow_forks
from tvm_tflite_ext.runtime.engines.native import NativeEngine
from tvm_tflite_ext.runtime.manifest import Manifest


def start(manifest: Manifest, files: Mapping[str, Content], threads: int) -> Engine:
    engine = _fitting_engine(manifest, files, threads)
    follow_forks(engine)
    return engine


def _fitting_engine(manifest: Manifest, files: Mapping[str, Content], threads: int) -> Engine:
    """The two rarer engines are imported on demand, since every start would wait for them."""
    triple = manifest.triple
    has_architecture = host_architecture() == manifest.architecture
    is_host = has_architecture and platform.system() == "Linux" and names.SHARED_LIBRARY in files
    if manifest.executor != "static":
        if is_host:
            from tvm_tflite_ext.runtime.engines.vm import VmEngine

            return VmEngine(manifest, files)
        raise PackageError(f"this package needs TVM's VM on {triple}, which cannot be emulated")
    is_for_another_core = names.SERVER in files and chosen_core()
    if is_host and not is_for_another_core:
        if platform.machine().startswith(("armv5", "armv6")):
            _refuse_armv7(manifest)
        return NativeEngine(manifest, files, threads)
    from tvm_tflite_ext.runtime.engines.emulated import EmulatedEngine

    return EmulatedEngine(manifest, files, threads)


def _refuse_armv7(manifest: Manifest) -> None:
    """The library's own check of the CPU is ARMv7 code too."""
    from tvm_tflite_ext.runtime.emulator import arm32_version

    if arm32_version(manifest) >= 7:
        problem = f"this CPU lacks ARMv7, which the model was compiled for ({manifest.target})"
        raise PackageError(f"{problem}; compile it again for this machine")
