"""The files that a package is saved as: a tar file, a bare library with its header, or a wheel."""

import os
import re
from contextlib import suppress
from pathlib import Path

from tvm_tflite_ext.base.errors import PackageError
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime import soname
from tvm_tflite_ext.runtime.archive import Pieces
from tvm_tflite_ext.runtime.files import write_atomically
from tvm_tflite_ext.runtime.package import Package

# The member that a file with each suffix is made from.
LIBRARIES = {
    ".so": names.SHARED_LIBRARY,
    ".dll": names.WINDOWS_LIBRARY,
    ".dylib": names.MACOS_LIBRARY,
    ".wasm": names.WASM_LIBRARY,
    ".a": names.STATIC_LIBRARY,
}
WHEEL_SUFFIX = ".whl"
# How our headers and our lists of exports start. An empty file has nothing to lose.
_OUR_COMPANIONS = re.compile(
    rb'/\* A model compiled by tvm-tflite-ext|LIBRARY ".*"\s+EXPORTS\s+\w+_init\s+\w+_run\s|\Z'
)
_COMPANION_START_BYTES = 1024


def save(package: Package, path: str | os.PathLike[str]) -> Path:
    contents = contents_for(package, Path(path))
    write_atomically(contents)
    return next(iter(contents))


def contents_for(package: Package, path: Path) -> dict[Path, Content | Pieces]:
    suffix = path.suffix.lower()
    if suffix == WHEEL_SUFFIX:
        return dict(_as_wheel(package, path))
    if suffix not in LIBRARIES:
        return {path: package.archive()}
    member = LIBRARIES[suffix]
    _check_has_library(package, member, suffix)
    check_companions(path)
    contents: dict[Path, Content | Pieces] = {path: package.files[member]}
    contents[path.with_suffix(".h")] = package.files[names.HEADER]
    if member == names.SHARED_LIBRARY:
        contents[path] = soname.renamed(package.files[member], path.name)
    if member == names.WINDOWS_LIBRARY:
        # Microsoft's linker makes its import library from this.
        heading = b'LIBRARY "%s"\n' % os.fsencode(path.name.replace('"', ""))
        contents[path.with_suffix(".def")] = heading + package.files[names.WINDOWS_EXPORTS]
    return contents


def _as_wheel(package: Package, path: Path) -> dict[Path, Content]:
    if package.manifest.executor != "static":
        raise PackageError("this model needs TVM's VM, which a wheel lacks; save it as a .tar")
    if names.SHARED_LIBRARY not in package.files:
        raise PackageError(f"a wheel needs a Linux target, which {package.manifest.triple} is not")
    from tvm_tflite_ext.runtime import wheel

    library = package.files[names.SHARED_LIBRARY]
    return wheel.wheel_of(package.manifest, library, package.archive(), path)


def _check_has_library(package: Package, member: str, suffix: str) -> None:
    if package.manifest.executor != "static":
        problem = "this model needs TVM's VM, so it has no C interface"
        raise PackageError(f"{problem}; save it as a .tar")
    if names.WEIGHTS in package.files:
        problem = f"this model's weights are more than a {suffix} library can hold"
        raise PackageError(f"{problem}; save it as a .tar")
    if member in package.files:
        return
    problem = f"this package has no {suffix} library"
    if member == names.STATIC_LIBRARY:
        raise PackageError(f"{problem}; compile it with static_library=True")
    own_suffix = next(each for each, name in LIBRARIES.items() if name in package.files)
    raise PackageError(f"{problem}; save it as a {own_suffix}")


def check_companions(library: Path) -> None:
    """The user did not name the files beside a library, so they may replace only our own."""
    suffixes = (".h", ".def") if library.suffix.lower() == ".dll" else (".h",)
    for path in map(library.with_suffix, suffixes):
        if not os.path.isfile(path):
            continue
        with suppress(OSError), path.open("rb") as file:
            if _OUR_COMPANIONS.match(file.read(_COMPANION_START_BYTES)):
                continue
        problem = f"cannot write {str(path)!r}: it exists, and tvm-tflite-ext did not write it"
        raise PackageError(f"{problem}; move it, or give the library another name")
