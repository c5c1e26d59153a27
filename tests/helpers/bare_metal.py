"""Running a Cortex-M library on one of qemu's boards."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

# The board, and where its code and its RAM start.
BOARDS = {"cortex-m4": ("mps2-an386", 0, 0x20000000), "cortex-m55": ("mps3-an547", 0, 0x21000000)}
LINKER_SCRIPT = """
ENTRY(start)
SECTIONS {{
  . = {code};
  .text : {{ KEEP(*(.vectors)) *(.text*) *(.rodata*) }}
  .ARM.exidx : {{ *(.ARM.exidx*) }}
  . = {memory};
  .bss : {{ *(.bss*) . = ALIGN(8) + 0x4000; stack_top = .; }}
  .data : {{ *(.data*) }}
  ASSERT(SIZEOF(.data) == 0, "the library has writable data")
}}
"""


def run_on_cortex_m(package, inputs, folder):
    board, code, memory = BOARDS[package.manifest.cpu]
    package.save(folder / "model.a")
    (folder / "board.ld").write_text(LINKER_SCRIPT.format(code=code, memory=memory))
    (folder / "inputs").write_bytes(b"".join(array.tobytes() for array in inputs))
    compiler = [
        sys.executable,
        "-m",
        "ziglang",
        "cc",
        "-target",
        "thumb-freestanding-eabihf",
        f"-mcpu={package.manifest.cpu.replace('-', '_')}",
    ]
    # zig's cache would take the same source for the same program, whatever its header.
    source = shutil.copy(Path(__file__).with_name("firmware.c"), folder)
    subprocess.run(
        [
            *compiler,
            "-O1",
            "-I.",
            source,
            "model.a",
            "-T",
            "board.ld",
            "-Wl,-e,start",
            "-o",
            "firmware",
        ],
        cwd=folder,
        check=True,
    )
    qemu = [
        "qemu-system-arm",
        "-M",
        board,
        "-display",
        "none",
        "-semihosting",
        "-kernel",
        "firmware",
    ]
    subprocess.run(qemu, cwd=folder, check=True, timeout=120, stdin=subprocess.DEVNULL)
    with (folder / "outputs").open("rb") as file:
        return [
            np.frombuffer(file.read(info.bytes), info.dtype).reshape(info.largest_shape)
            for info in package.outputs
        ]
