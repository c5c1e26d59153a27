"""A package as a Python wheel, which brings this runtime along and so needs only NumPy."""

import base64
import hashlib
import io
import keyword
import re
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.errors import PackageError
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.base.version import VERSION
from tvm_tflite_ext.runtime.archive import Pieces
from tvm_tflite_ext.runtime.manifest import DEFAULT_MODULE_NAME, Manifest

_DEFAULT_VERSION = "0.1.0"
# As in digits.whl, digits-1.2.whl or digits-1.2-py3-none-linux_x86_64.whl.
_FILE_STEM = re.compile(
    r"""(?P<name> [A-Za-z0-9] ([A-Za-z0-9._-]*?[A-Za-z0-9])?? )
        (- (?P<version> \d+(\.\d+)* ((a|b|rc)\d+)? (\.post\d+)? (\.dev\d+)? )
           (-py3-none-\w+)? )?""",
    re.VERBOSE | re.ASCII,
)
_LAYERS = ("base", "runtime")
_LICENSE = Path(__file__).with_name("LICENSE")
# The oldest that the manylinux tag of an architecture allows.
_OLDEST_GLIBC = {"riscv64": 27}
_USUAL_OLDEST_GLIBC = 17
_MODULE = '''"""A compiled model: `load().executor()` runs it."""

from importlib import resources

from {name}._runtime.base.errors import Error
from {name}._runtime.runtime.package import Package
from {name}._runtime.runtime.package import load as _load

__all__ = ["Error", "Package", "load"]


def load() -> Package:
    with resources.as_file(resources.files(__name__) / "model.tar") as path:
        return _load(path)
'''
_METADATA = """Metadata-Version: 2.1
Name: {name}
Version: {version}
Summary: A model compiled by tvm-tflite-ext, with that project's runtime (Apache-2.0)
Requires-Python: >=3.10
Requires-Dist: numpy>=1.23
License-File: LICENSE
"""
_WHEEL = """Wheel-Version: 1.0
Generator: tvm-tflite-ext {version}
Root-Is-Purelib: false
Tag: {tag}
"""


def wheel_of(
    manifest: Manifest, library: Content, archive: Pieces, path: Path
) -> dict[Path, Content]:
    """Make the wheel, under the name that pip requires, of which `path` gives the start."""
    module = importable_name(path, manifest.module_name)
    name, version = _name_and_version(path)
    tag = f"py3-none-{_platform_tag(manifest, library)}"

    texts = {f"{module}/__init__.py": _MODULE.format(name=module).encode()}
    texts |= _runtime_sources(module)
    metadata = _METADATA.format(name=name, version=version)
    if _needs_ml_dtypes(manifest):
        metadata += "Requires-Dist: ml_dtypes\n"
    info = f"{name}-{version}.dist-info"
    texts[f"{info}/METADATA"] = metadata.encode()
    texts[f"{info}/LICENSE"] = _LICENSE.read_bytes()
    texts[f"{info}/WHEEL"] = _WHEEL.format(version=VERSION, tag=tag).encode()
    members = {f"{module}/model.tar": archive}
    members |= {member: Pieces([text]) for member, text in texts.items()}
    members[f"{info}/RECORD"] = Pieces([_record(members, f"{info}/RECORD")])
    return {path.with_name(f"{name}-{version}-{tag}.whl"): _zipped(members)}


def importable_name(path: Path, module_name: str) -> str:
    """Unless the model has a name of its own, it takes the wheel's, so that no two wheels clash."""
    wheel_name, _ = _name_and_version(path)
    module = wheel_name if module_name == DEFAULT_MODULE_NAME else module_name
    is_taken = module in (*sys.stdlib_module_names, "numpy", "ml_dtypes")
    if is_taken or keyword.iskeyword(module) or not module.isidentifier():
        problem = f"Python could not import a model as {module!r}"
        raise PackageError(f"{problem}; compile it with another module name")
    return module


def _name_and_version(path: Path) -> tuple[str, str]:
    match = _FILE_STEM.fullmatch(path.stem)
    if match is None:
        rule = "letters, digits, dots, _ and -, and it may end in a version: digits-1.2.whl"
        raise PackageError(f"pip cannot install {path.name!r}; a wheel's name has {rule}")
    return re.sub(r"[-_.]+", "_", match["name"]).lower(), match["version"] or _DEFAULT_VERSION


def _platform_tag(manifest: Manifest, library: Content) -> str:
    machine, environment = manifest.architecture, manifest.triple.rpartition("-")[2]
    if not environment.startswith(("gnu", "musl")):
        raise PackageError(f"a wheel needs a Linux target, which {manifest.triple} is not")
    if machine == "arm":
        machine = "armv6l" if manifest.triple.startswith("armv6") else "armv7l"
        # These have no manylinux tag.
        if machine == "armv6l" or not environment.endswith("hf"):
            return f"linux_{machine}"
    if environment.startswith("musl"):
        return f"musllinux_1_2_{machine}"
    needed = map(int, re.findall(rb"\0GLIBC_2\.(\d+)", library))
    oldest = _OLDEST_GLIBC.get(machine, _USUAL_OLDEST_GLIBC)
    return f"manylinux_2_{max([oldest, *needed])}_{machine}"


def _needs_ml_dtypes(manifest: Manifest) -> bool:
    tensors = [info for each in manifest.signatures for info in (*each.inputs, *each.outputs)]
    return any(dtypes.needs_ml_dtypes(info.dtype) for info in (*tensors, *manifest.states))


def _runtime_sources(module: str) -> dict[str, bytes]:
    """The runtime goes inside the module, so that wheels of different releases do not clash."""
    root, root_name = Path(__file__).parents[1], __name__.rsplit(".", 2)[0]
    sources = {
        f"{module}/_runtime/__init__.py": b"",
        f"{module}/_runtime/runtime/LICENSE": _LICENSE.read_bytes(),
    }
    for path in sorted(path for layer in _LAYERS for path in (root / layer).rglob("*.py")):
        text = path.read_bytes().replace(
            f"from {root_name}.".encode(), f"from {module}._runtime.".encode()
        )
        sources[f"{module}/_runtime/{path.relative_to(root).as_posix()}"] = text
    return sources


def _record(members: Mapping[str, Pieces], own_name: str) -> bytes:
    lines = []
    for name, content in members.items():
        hashed = hashlib.sha256()
        for part in content.parts:
            hashed.update(part)
        digest = base64.urlsafe_b64encode(hashed.digest()).rstrip(b"=")
        lines.append(f"{name},sha256={digest.decode()},{len(content)}\n")
    return "".join([*lines, f"{own_name},,\n"]).encode()


def _zipped(members: Mapping[str, Pieces]) -> Content:
    """The members have no dates, so that the same package gives the same bytes."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o100644 << 16
            archive.writestr(member, bytes(content), zipfile.ZIP_DEFLATED, compresslevel=1)
    return stream.getbuffer()
