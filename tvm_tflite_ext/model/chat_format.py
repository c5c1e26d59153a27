"""What a bundle says about talking to its language model."""

import json
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tvm_tflite_ext.base.errors import InvalidModelError
from tvm_tflite_ext.model import protos
from tvm_tflite_ext.model.bundle import Bundle
from tvm_tflite_ext.model.parts import Kind, Part
from tvm_tflite_ext.model.reader import ModelSource, open_source

# A text, or the numbers of its tokens.
Tokens: TypeAlias = str | tuple[int, ...]


@dataclass(frozen=True)
class ChatFormat:
    """`tokenizer` is a SentencePiece model, or else the content of a tokenizer.json.

    `template` is in Jinja, and takes `messages` and `add_generation_prompt` as Hugging Face's do.
    A conversation begins with `start`, and a reply ends at any of `stops`.
    """

    tokenizer: bytes = field(repr=False)
    is_sentencepiece: bool
    template: str
    start: Tokens
    stops: tuple[Tokens, ...]


def chat_format(bundle: ModelSource) -> ChatFormat:
    """Read the tokenizer, the template and the stop tokens of a .litertlm or .task file."""
    opened = open_source(bundle)
    if not isinstance(opened, Bundle):
        raise InvalidModelError("only a .litertlm or .task bundle holds a tokenizer, not a model")
    tokenizer = _part(opened, Kind.HUGGING_FACE_TOKENIZER, Kind.SENTENCEPIECE_TOKENIZER)
    settings = _part(opened, Kind.LITERT_LM_SETTINGS, Kind.MEDIAPIPE_SETTINGS)
    if settings.kind is Kind.LITERT_LM_SETTINGS:
        fields = protos.parse("LlmMetadata", opened.read(settings))
        roles = fields.prompt_templates
        template = fields.jinja_prompt_template or _template(roles.user, roles.model)
        start, stops = _tokens(fields.start_token), tuple(map(_tokens, fields.stop_tokens))
    else:
        fields = protos.parse("LlmParameters", opened.read(settings))
        roles = fields.prompt_templates
        user = roles.user if roles.HasField("user") else fields.prompt_template
        template = _template(user, roles.model)
        start, stops = fields.start_token or (fields.start_token_id,), tuple(fields.stop_tokens)
    is_sentencepiece = tokenizer.kind is Kind.SENTENCEPIECE_TOKENIZER
    return ChatFormat(bytes(opened.read(tokenizer)), is_sentencepiece, template, start, stops)


def _part(bundle: Bundle, *kinds: Kind) -> Part:
    for part in bundle.parts:
        if part.kind in kinds:
            return part
    raise InvalidModelError(f"{bundle.label} has no {' or '.join(kind.value for kind in kinds)}")


def _tokens(token: Any) -> Tokens:
    return token.token_str or tuple(token.token_ids.ids)


def _template(user: Any, model: Any) -> str:
    """Older bundles give only the texts before and after each role's turn."""

    def written(text: str) -> str:
        return "{{ " + json.dumps(text, ensure_ascii=False) + " }}"

    def turn(role: Any) -> str:
        return written(role.prefix) + "{{ message.content }}" + written(role.suffix)

    return (
        "{% for message in messages %}"
        f"{{% if message.role == 'user' %}}{turn(user)}{{% else %}}{turn(model)}{{% endif %}}"
        "{% endfor %}"
        f"{{% if add_generation_prompt %}}{written(model.prefix)}{{% endif %}}"
    )
