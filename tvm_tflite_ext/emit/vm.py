"""A library for TVM's VM, for the models that the static executor cannot run."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tvm

from tvm_tflite_ext.base.cleanup import temporary_folder
from tvm_tflite_ext.base.locks import no_fork
from tvm_tflite_ext.ir.program import State
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.targets.target import Target
from tvm_tflite_ext.targets.toolchain import Toolchain


def link_for_vm(
    module: tvm.IRModule,
    target: Target,
    pipeline: tvm.transform.Pass,
    states: Sequence[State],
    toolchain: Toolchain,
) -> dict[str, bytes]:
    with no_fork(), temporary_folder() as folder:

        def link(output: str, objects: Sequence[str], **_: object) -> None:
            toolchain.link_library(Path(output), objects, ["-shared", "-fPIC", "-lm"])

        library = folder / names.SHARED_LIBRARY
        executable = tvm.compile(module, target.tvm, relax_pipeline=pipeline)
        executable.export_library(str(library), fcompile=link, workspace_dir=str(folder))
        files = {names.SHARED_LIBRARY: library.read_bytes()}
    for index, state in enumerate(states):
        stream = io.BytesIO()
        np.save(stream, state.initial)
        files[names.state_file(index)] = stream.getvalue()
    return files
