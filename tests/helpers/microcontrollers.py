"""Comparing a Cortex-M's results with LiteRT's."""

import tempfile
from pathlib import Path

from bare_metal import run_on_cortex_m
from support import assert_equal, litert

import tvm_tflite_ext as ext

# One for each instruction set: the DSP extension, Helium, and neither.
CORTEX_M_TARGETS = (
    "cortex-m4",
    "cortex-m55",
    "llvm -mtriple=thumbv7em-none-eabihf -mcpu=cortex-m4 -mattr=+strict-align",
)


def assert_like_litert_on(writer, target, inputs=None, **options):
    content, inputs = writer.content(), inputs or writer.feed()
    package = ext.compile(content, target, **options)
    with tempfile.TemporaryDirectory() as folder:
        found = run_on_cortex_m(package, inputs, Path(folder))
    assert_equal(found, litert(content).run(inputs))
    return package
