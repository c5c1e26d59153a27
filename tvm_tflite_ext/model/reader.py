"""Read a .tflite or .circle file, or one from a bundle, into a checked Model."""

import functools
import os
import stat
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from tvm_tflite_ext.base.errors import InvalidModelError, is_out_of_memory, raise_all
from tvm_tflite_ext.base.mapping import Content, map_guarded
from tvm_tflite_ext.model import circle
from tvm_tflite_ext.model.check import structural_problems
from tvm_tflite_ext.model.decoder import Decoder
from tvm_tflite_ext.model.external import WeightFiles, map_beside
from tvm_tflite_ext.model.graph import Model
from tvm_tflite_ext.model.identify import foreign_kind, has_identifier
from tvm_tflite_ext.model.table import OUT_OF_BOUNDS, Table

if TYPE_CHECKING:
    import tflite

    from tvm_tflite_ext.model.bundle import Bundle

ModelSource: TypeAlias = (
    "str | os.PathLike[str] | bytes | bytearray | memoryview | tflite.Model | Model | Bundle"
)

_SCHEMA_VERSION = 3
# Says whether a model has passed our checks before.
IsKnown: TypeAlias = Callable[[Model], bool]


def read_model(
    source: ModelSource, part: str | None = None, is_known: IsKnown | None = None
) -> Model:
    """`part` names one of a bundle's models.

    A model that `is_known` is not checked again, and only what is read of it is ever decoded.
    """
    opened = open_source(source, is_known)
    if isinstance(opened, Model):
        if part is not None:
            raise InvalidModelError(f"part names {part!r}, but the model is not in a bundle")
        return opened
    chosen = opened.model_part(part)
    label = f"part {chosen.name!r} of {opened.label}"
    weight_files = functools.partial(opened.weights_for, chosen)
    return _parse(opened.read(chosen), label, opened.name, weight_files, is_known)


def open_source(source: ModelSource, is_known: IsKnown | None = None) -> "Model | Bundle":
    if isinstance(source, Model):
        return source
    if isinstance(source, str | os.PathLike):
        path = os.fspath(source)
        folder, name = os.path.split(path)
        return _open(_read_file(path), repr(path), name, folder, is_known)
    # Whoever has such an object has imported its package, which a warm cache does without.
    if "tflite" in sys.modules and isinstance(source, sys.modules["tflite"].Model):
        source = source._tab.Bytes
    if not isinstance(source, bytes | bytearray | memoryview):
        from tvm_tflite_ext.model.bundle import Bundle

        if isinstance(source, Bundle):
            return source
        found = type(source).__name__
        raise InvalidModelError(f"a model is a path, bytes or a tflite.Model, not {found}")
    return _open(bytes(source), "the model", name="", folder=None, is_known=is_known)


def _open(
    content: Content, label: str, name: str, folder: str | None, is_known: IsKnown | None
) -> "Model | Bundle":
    if not has_identifier(content):  # A plain model does not wait for this import.
        from tvm_tflite_ext.model.bundle import is_bundle, open_bundle

        if is_bundle(content):
            return open_bundle(content, label, name)
    return _parse(content, label, name, functools.partial(map_beside, folder), is_known)


def _read_file(path: str) -> Content:
    label = repr(path)
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            is_saved_model = os.path.exists(os.path.join(path, "saved_model.pb"))
            hint = "convert the SavedModel first" if is_saved_model else "name the .tflite file"
            raise InvalidModelError(f"{label} is a folder; {hint}")
        if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
            raise InvalidModelError(f"{label} is a device; name a .tflite file")
        with open(path, "rb") as file:
            return map_guarded(file)
    except (OSError, ValueError) as error:
        if is_out_of_memory(error):
            raise MemoryError(f"{label} cannot be mapped") from None
        cause = getattr(error, "strerror", error)
        raise InvalidModelError(f"cannot read {label}: {cause}") from None


def _parse(
    content: Content, label: str, name: str, weight_files: WeightFiles, is_known: IsKnown | None
) -> Model:
    if kind := foreign_kind(content):
        raise InvalidModelError(f"{label} is not a TFLite model: it is {kind}")

    def unreadable(fault: str) -> InvalidModelError:
        """Old files lack the identifier, so only a failure shows that such a file is no model."""
        if not has_identifier(content):
            fault = "is not a TFLite model"
        return InvalidModelError(f"{label} {fault}")

    try:
        is_circle = circle.is_circle(content)
        root = Table.root(content, circle.ROOT_TABLE if is_circle else "Model")
        version = root.integer("version")
        if version not in (circle.SCHEMA_VERSIONS if is_circle else [_SCHEMA_VERSION]):
            raise unreadable(f"has schema version {version}, not {_SCHEMA_VERSION}")
        decoder = Decoder(content, root, weight_files)
        outline = decoder.outline(name)
        # The other files of a model are found only as its tensors are decoded.
        is_one_file = is_circle or not root.has("external_buffers")
        if is_one_file and is_known and is_known(outline):
            return outline
        model = decoder.in_full(outline)
    except OUT_OF_BOUNDS:
        raise unreadable("is cut short or damaged: an offset points outside the file") from None
    raise_all(structural_problems(model))
    return model
