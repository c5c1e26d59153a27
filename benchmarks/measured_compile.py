"""Compile one model for against_commit.py, with whichever checkout is first on the path.

It writes the package, and beside it a .json with the cost and with digests of the code.
"""

import hashlib
import importlib
import json
import os
import pkgutil
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import tvm_tflite_ext as ext

ELF_64 = 2
SECTION_IS_LOADED = 0x2


def import_everything():
    """Imports are left out of the time, since one checkout may have bytecode and the other not."""
    for module in pkgutil.walk_packages(ext.__path__, f"{ext.__name__}."):
        if "relay" not in module.name and not module.name.endswith("__main__"):
            importlib.import_module(module.name)


def cpu_seconds():
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def peak_bytes():
    """Unlike `getrusage`, this does not start from the parent's peak."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def loaded_sections(elf):
    """An object's code and constants, without its names and debug information."""
    is_wide = elf[4] == ELF_64
    (table,) = struct.unpack_from("<40xQ" if is_wide else "<32xI", elf)
    entry_size, count = struct.unpack_from("<58xHH" if is_wide else "<46xHH", elf)
    for index in range(count):
        layout = "<8x4Q" if is_wide else "<8x4I"
        flags, _, offset, size = struct.unpack_from(layout, elf, table + index * entry_size)
        if flags & SECTION_IS_LOADED:
            yield elf[offset : offset + size]


def kernels_digest(package):
    digest = hashlib.sha256()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        package.save(folder / "model.a")
        subprocess.run(["ar", "x", "model.a"], cwd=folder, check=True)
        for path in sorted(folder.glob("*_kernels_*.o")):
            digest.update(b"".join(loaded_sections(path.read_bytes())))
    return digest.hexdigest()


def weights_digest(package):
    """The C source starts with it, for the sake of compilers' caches."""
    return re.search(r"Weights (\w+)", package.code["c"])[1]


def main():
    checkout, model, target, output = sys.argv[1:]
    if not Path(ext.__file__).is_relative_to(checkout):
        sys.exit(f"{checkout} is no checkout of this project")
    import_everything()
    start = cpu_seconds()
    package = ext.compile(model, target, static_library=True, dump_code=["c"])
    facts = {
        "seconds": cpu_seconds() - start,
        "peak_bytes": peak_bytes(),
        "kernels": kernels_digest(package),
        "weights": weights_digest(package),
    }
    package.save(output)
    Path(output).with_suffix(".json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main()
