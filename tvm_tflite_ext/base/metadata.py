"""What a model's metadata says of a tensor. It never changes a result."""

from dataclasses import dataclass, field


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
