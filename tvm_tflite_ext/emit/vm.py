"""A library for TVM's VM, for the models that the static executor cannot run."""

import io
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import tvm

from tvm_tflite_ext.base.cleanup import temporary_folder
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.base.memory_files import memory_file, path_of
from tvm_tflite_ext.ir.program import State
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.targets.target import Target
from tvm_tflite_ext.targets.toolchain import Toolchain

# What `export_library` writes: the kernels, and the VM's own code and constants.
_TVMS_OBJECTS = ("lib0.o", "devc.o")


def link_for_vm(
    module: tvm.IRModule,
    target: Target,
    pipeline: tvm.transform.Pass,
    states: Sequence[State],
    toolchain: Toolchain,
) -> dict[str, Content]:
    with temporary_folder() as folder, ExitStack() as open_files:
        # LLVM ends the process if it cannot write, as on a full disk. So it gets links to memory.
        for name in _TVMS_OBJECTS:
            (folder / name).symlink_to(path_of(open_files.enter_context(memory_file(name))))

        def link(output: str, objects: Sequence[str], **_: object) -> None:
            for path in map(Path, objects):
                content = path.read_bytes()
                path.unlink()
                path.write_bytes(content)
            toolchain.link_library(Path(output), objects, ["-shared", "-fPIC", "-lm"])

        library = folder / names.SHARED_LIBRARY
        executable = tvm.compile(module, target.tvm, relax_pipeline=pipeline)
        executable.export_library(str(library), fcompile=link, workspace_dir=str(folder))
        files: dict[str, Content] = {names.SHARED_LIBRARY: library.read_bytes()}
    for index, state in enumerate(states):
        stream = io.BytesIO()
        np.save(stream, state.initial)
        files[names.state_file(index)] = stream.getvalue()
    return files
