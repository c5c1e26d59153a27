"""What a model's metadata says. It describes the model, and never changes a result."""

from collections.abc import Mapping
from dataclasses import dataclass, field

# Those of `Metadata`, which the file names alike.
TEXT_FIELDS = ("name", "description", "version", "author", "license")


@dataclass(frozen=True)
class TensorMetadata:
    """An input stands for (x - mean) / std, with one number of each, or one for each channel."""

    name: str = ""
    description: str = ""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    labels: tuple[str, ...] = field(default=(), repr=False)
    # Whether the tensor's values are indices into `labels`. Otherwise its positions are.
    labels_values: bool = False


@dataclass(frozen=True)
class Metadata:
    """`tensors` are by their index in the first subgraph. `files` are packed behind the model."""

    name: str
    description: str
    version: str
    author: str
    license: str
    tensors: Mapping[int, TensorMetadata] = field(hash=False)
    files: tuple[str, ...]
