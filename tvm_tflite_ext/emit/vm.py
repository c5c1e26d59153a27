"""A library for TVM's VM, for the models that the static executor cannot run."""

import io
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from tvm_tflite_ext.ir.program import State
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.targets.target import Target
from tvm_tflite_ext.targets.toolchain import Toolchain


def link_for_vm(
    module: Any, target: Target, pipeline: Any, states: Sequence[State], toolchain: Toolchain
) -> dict[str, bytes]:
    executable = tvm.compile(module, target.tvm, relax_pipeline=pipeline)
    with tempfile.TemporaryDirectory(prefix="tvm-tflite-") as temporary:
        folder = Path(temporary)

        def link(output: str, objects: Sequence[str], **_: Any) -> None:
            toolchain.compile(folder, "-shared", "-fPIC", "-s", "-o", output, *objects, "-lm")

        executable.export_library(
            str(folder / names.SHARED_LIBRARY), fcompile=link, workspace_dir=temporary
        )
        files = {names.SHARED_LIBRARY: (folder / names.SHARED_LIBRARY).read_bytes()}
    for index, state in enumerate(states):
        np.save(stream := io.BytesIO(), state.initial)
        files[names.state_file(index)] = stream.getvalue()
    return files
