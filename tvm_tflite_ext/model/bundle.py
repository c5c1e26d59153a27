"""Files that hold models together with their tokenizers and settings: .litertlm and .task."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tvm_tflite_ext.base.errors import Error, InvalidModelError, is_out_of_memory
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.model import litertlm, task
from tvm_tflite_ext.model.entry import unique_names
from tvm_tflite_ext.model.external import WeightFileError
from tvm_tflite_ext.model.identify import has_identifier
from tvm_tflite_ext.model.parts import DamageError, Kind, Part
from tvm_tflite_ext.model.table import OUT_OF_BOUNDS

# What `zipfile` raises for a wrong field, such as a method of compression that it lacks.
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OSError)


class WhichPartError(InvalidModelError):
    """A bundle has several models, and none was named."""


@dataclass(frozen=True)
class Bundle:
    """`label` is how messages name the bundle, and `name` that of its file, if it has one."""

    parts: tuple[Part, ...]
    label: str
    name: str

    def of_kind(self, kind: Kind) -> list[Part]:
        return [part for part in self.parts if part.kind is kind]

    def read(self, part: Part) -> Content:
        with _naming_damage(self.label):
            return part.read()

    def model_part(self, wanted: str | None) -> Part:
        """Find a model by its name, or by the short form of that. The only one needs no name."""
        models = self.of_kind(Kind.MODEL)
        names = [part.name for part in models]
        if not models:
            raise InvalidModelError(f"{self.label} is not a TFLite model: it is {self._kind()}")
        if wanted is None:
            if len(models) > 1:
                remedy = "pick one with part=NAME (--part NAME)"
                raise WhichPartError(f"{self.label} holds the models {names}; {remedy}")
            return models[0]
        found = [part for part in models if part.name == wanted]
        found = found or [part for part in models if _short(part.name) == _short(str(wanted))]
        if len(found) != 1:
            raise InvalidModelError(f"part must be one of the models {names}, not {wanted!r}")
        return found[0]

    def weights_for(self, model: Part, file_name: str) -> Content:
        """The part that stands in for a file of weights, which the model names."""
        own = [part for part in self.of_kind(Kind.WEIGHTS) if part.name == model.name]
        named = [part for part in self.parts if part.name == file_name]
        if not own and not named:
            problem = f"cannot read the model's weights from {file_name!r}"
            raise WeightFileError(f"{problem}: the bundle has no such part")
        try:
            return self.read((own or named)[0])
        except InvalidModelError as error:
            raise WeightFileError(str(error)) from None

    def _kind(self) -> str:
        if any(part.name == "config.json" for part in self.parts):
            return "a Keras model; convert it with tf.lite.TFLiteConverter"
        return "an archive with no .tflite file inside"


def is_bundle(content: Content) -> bool:
    return not has_identifier(content) and (litertlm.is_litertlm(content) or task.is_zip(content))


def open_bundle(content: Content, label: str, name: str) -> Bundle:
    parts_of = litertlm.parts_of if litertlm.is_litertlm(content) else task.parts_of
    with _naming_damage(label):
        parts = list(parts_of(content))
    places = [place for place, part in enumerate(parts) if part.kind is Kind.MODEL]
    distinct = unique_names([parts[place].name for place in places], first=())
    for place, own_name in zip(places, distinct, strict=True):
        parts[place] = replace(parts[place], name=own_name)
    return Bundle(tuple(parts), label, name)


def _short(name: str) -> str:
    last = name.rpartition("/")[2].lower()
    return last.removeprefix("tf_lite_").removesuffix(".tflite")


@contextmanager
def _naming_damage(label: str) -> Iterator[None]:
    problem = f"{label} is a bundle that is cut short or damaged"
    try:
        yield
    except Error:
        raise
    except (DamageError, *_ZIP_FAULTS) as error:
        if is_out_of_memory(error):
            raise
        raise InvalidModelError(f"{problem}: {error}") from None
    except OUT_OF_BOUNDS:
        raise InvalidModelError(f"{problem}: an offset points outside the file") from None
