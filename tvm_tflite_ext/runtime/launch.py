"""How to start a package's server: under qemu, wine or node."""

import os
import shutil
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tvm_tflite_ext.base.errors import PackageError, printable
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.boards import board_for
from tvm_tflite_ext.runtime.emulator import emulator_command
from tvm_tflite_ext.runtime.manifest import Manifest

_RUN_WITH_WASI = """
const wasi = new (require("node:wasi").WASI)({ version: "preview1", args: ["server"] });
const code = new WebAssembly.Module(require("node:fs").readFileSync("server"));
process.exitCode = wasi.start(new WebAssembly.Instance(code, wasi.getImportObject()));
"""
# Each instruction then takes 2^7 ns of the board's time, which is over two ticks of any timer.
_COUNT_INSTRUCTIONS = ("-icount", "shift=7")
_NO_DEVICES = ("-display", "none", "-serial", "null", "-monitor", "none", "-nic", "none")


class Launch(NamedTuple):
    """`command` runs in a folder with the `files`."""

    command: Sequence[str]
    files: Mapping[str, Content]
    environment: Mapping[str, str] = {}
    # Whether the files may be links to this process's memory.
    follows_links: bool = True
    # Whether a signal ends a WHILE. Otherwise the server has to be ended.
    can_stop_loops: bool = False
    # Whether a profile has instructions in place of seconds.
    counts_instructions: bool = False


def launch_of(manifest: Manifest, files: Mapping[str, Content], threads: int) -> Launch:
    triple = manifest.triple
    if names.NO_SERVER in files:
        reason = "\n".join(map(printable, str(files[names.NO_SERVER], "utf-8").splitlines()))
        raise PackageError(f"this package for {triple} cannot be emulated: {reason}")
    if names.SERVER not in files:
        remedy = "it has no server for an emulator"
        if manifest.is_bare_metal:
            remedy = "link its library into your firmware"
        raise PackageError(f"this package runs only on {triple}; {remedy}")
    server = files[names.SERVER]

    if manifest.is_bare_metal:
        return _on_board(manifest, server)
    if names.WASM_LIBRARY in files:
        node = _program("node", "nodejs", manifest)
        return Launch([node, "--no-warnings", "--eval", _RUN_WITH_WASI], {names.SERVER: server})
    if names.WINDOWS_LIBRARY in files:
        members = {"server.exe": server, names.WINDOWS_LIBRARY: files[names.WINDOWS_LIBRARY]}
        command = [_program("wine", "wine wine64", manifest), "server.exe", str(threads)]
        quiet = {"WINEDEBUG": os.environ.get("WINEDEBUG", "-all")}
        return Launch(command, members, quiet, follows_links=False)
    qemu = emulator_command(manifest, bytes(server))
    command = [*qemu, "-E", "LD_LIBRARY_PATH=.", f"./{names.SERVER}", str(threads)]
    needed = (names.SHARED_LIBRARY, names.SERVER, names.WEIGHTS)
    members = {name: content for name, content in files.items() if name in needed}
    return Launch(command, members, can_stop_loops=True)


def _on_board(manifest: Manifest, server: Content) -> Launch:
    board = board_for(manifest.triple)
    assert board is not None
    command = [_program("qemu-system-arm", "qemu-system-arm", manifest), "-M", board.machine]
    command += [*board.options, *_COUNT_INSTRUCTIONS, *_NO_DEVICES]
    command += ["-semihosting", "-kernel", names.SERVER]
    return Launch(command, {names.SERVER: server}, counts_instructions=True)


def _program(name: str, packages: str, manifest: Manifest) -> str:
    found = shutil.which(name)
    if found is None:
        remedy = f"To run it here, install {name}: apt install {packages}"
        raise PackageError(f"this package is for {manifest.triple}. {remedy}")
    return found
