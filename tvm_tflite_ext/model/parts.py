"""The files inside a bundle."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field

from tvm_tflite_ext.base.mapping import Content


class Kind(enum.Enum):
    MODEL = "model"
    WEIGHTS = "weights"
    HUGGING_FACE_TOKENIZER = "Hugging Face tokenizer"
    SENTENCEPIECE_TOKENIZER = "SentencePiece tokenizer"
    LITERT_LM_SETTINGS = "LiteRT-LM settings"
    MEDIAPIPE_SETTINGS = "MediaPipe settings"
    OTHER = "other"


@dataclass(frozen=True)
class Part:
    """`name` is only a label, and never a path. `read` copies nothing that is stored plainly."""

    name: str
    kind: Kind
    size: int
    read: Callable[[], Content] = field(repr=False)


class DamageError(ValueError):
    """Says what is wrong with a bundle, which the catcher names."""
