"""Chat with a language model. Each line of the input is one question.

    python examples/chat.py smollm2.litertlm

A .litertlm or .task bundle holds all that is needed. It is compiled on first use, and then comes
from the cache. A model that came without a bundle needs a package and its tokenizer, and is spoken
to in ChatML, as SmolLM2 and Qwen expect:

    tvmc compile smollm2.tflite --signatures all --carry auto -o smollm2.tar
    python examples/chat.py smollm2.tar tokenizer.json

This needs `pip install jinja2 "tokenizers>=1"`, or sentencepiece for a bundle with that tokenizer.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

import tvm_tflite_ext as ext

CHATML = (
    "{% for each in messages %}<|im_start|>{{ each.role }}\n{{ each.content }}<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant{{ '\n' }}"
)
# What a decoder gives for a character of which some bytes are still to come.
INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class HuggingFaceTokenizer:
    def __init__(self, content):
        from tokenizers import Tokenizer

        self.tokenizer = Tokenizer.from_str(content.decode()).compile()

    def encode(self, text):
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def decode(self, tokens):
        return self.tokenizer.decode(tokens, skip_special_tokens=False)


class SentencePieceTokenizer:
    def __init__(self, content):
        from sentencepiece import SentencePieceProcessor

        self.processor = SentencePieceProcessor(model_proto=content)

    def encode(self, text):
        """Plain encoding would spell out a control token, such as <bos>."""
        token = self.processor.piece_to_id(text)
        return self.processor.encode(text) if self.processor.is_unknown(token) else [token]

    def decode(self, tokens):
        return self.processor.decode(tokens)


class LanguageModel:
    """The package's cache holds the keys and values of the tokens in `seen`."""

    def __init__(self, package, threads):
        module = package.executor(threads)
        inputs = {
            signature.key: {name: info for info in signature.inputs for name in info.aliases}
            for signature in package.signatures
        }
        if "tokens" not in inputs.get("decode", ()):
            sys.exit("the model has no signature `decode` that takes `tokens`")
        self.decode = module.signature("decode")
        # By the count of tokens that each takes.
        self.prefills = {
            own["tokens"].shape[-1]: module.signature(key)
            for key, own in inputs.items()
            if key.startswith("prefill")
        }
        self.mask = inputs["decode"].get("mask")
        self.capacity = self.mask.shape[-1] if self.mask else package.states[0].shape[1]
        self.seen = []

    def run(self, signature, tokens, length):
        """Later tokens overwrite what the padding leaves in the cache."""
        positions = len(self.seen) + np.arange(length)
        inputs = {"tokens": [np.pad(tokens, (0, length - len(tokens)))], "input_pos": positions}
        if self.mask:
            is_visible = np.arange(self.capacity) <= positions[:, None]
            mask = is_visible if self.mask.dtype == "bool" else np.where(is_visible, 0, -np.inf)
            inputs["mask"] = mask.astype(self.mask.dtype)[None, None]
        signature.run(**inputs)
        self.seen += tokens

    def read(self, tokens):
        while tokens:
            room = self.capacity - len(self.seen)
            lengths = sorted(length for length in self.prefills if length <= room) or [1]
            length = next((each for each in lengths if each >= len(tokens)), lengths[-1])
            self.run(self.prefills.get(length, self.decode), tokens[:length], length)
            tokens = tokens[length:]

    def continuation(self, prompt):
        """Yield the likeliest next token, until the cache is full."""
        # Only `decode` gives logits, so the prompt's last token goes through that.
        *context, token = prompt
        while self.seen != context[: len(self.seen)]:
            self.seen.pop()
        self.read(context[len(self.seen) :])
        while len(self.seen) < self.capacity:
            self.run(self.decode, [token], 1)
            token = int(self.decode.get_output("logits").numpy().argmax())
            yield token


class Conversation:
    def __init__(self, model, chat_format):
        self.model = model
        kind = SentencePieceTokenizer if chat_format.is_sentencepiece else HuggingFaceTokenizer
        self.tokenizer = kind(chat_format.tokenizer)
        # The template comes from the model's file, so it must not reach the rest of Python.
        sandbox = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self.template = sandbox.from_string(chat_format.template)
        self.start = self.tokens_of(chat_format.start)
        self.stop_tokens = list(filter(None, map(self.tokens_of, chat_format.stops)))
        texts = {stop for stop in chat_format.stops if stop and isinstance(stop, str)}
        # Bundles also list each text with a punctuation mark before it, which belongs to the reply.
        self.stop_texts = [text for text in texts if text[1:] not in texts]
        self.messages = []

    def tokens_of(self, given):
        return self.tokenizer.encode(given) if given and isinstance(given, str) else list(given)

    def prompt(self):
        text = self.template.render(messages=self.messages, add_generation_prompt=True)
        tokens = self.tokenizer.encode(text)
        return tokens if tokens[: len(self.start)] == self.start else self.start + tokens

    def reply(self, question):
        """Yield the reply piece by piece."""
        self.messages.append({"role": "user", "content": question})
        prompt = self.prompt()
        if len(prompt) > self.model.capacity:
            sys.exit("the model's cache is full")
        tokens, text, shown = [], "", 0
        for token in self.model.continuation(prompt):
            if [token] in self.stop_tokens:
                break
            tokens.append(token)
            text = self.tokenizer.decode(tokens)
            if ends := [text.index(stop) for stop in self.stop_texts if stop in text]:
                text = text[: min(ends)]
                break
            if any(tokens[-len(stop) :] == stop for stop in self.stop_tokens):
                break
            if self.is_settled(text):
                yield text[shown:]
                shown = len(text)
        yield text[shown:]
        self.messages.append({"role": "assistant", "content": text})

    def is_settled(self, text):
        """Whether no further token can make a stop, or another character, of the text's end."""
        beginnings = [stop[:count] for stop in self.stop_texts for count in range(1, len(stop))]
        return not text.endswith((INCOMPLETE, *beginnings))


def open_conversation(options):
    if options.tokenizer:
        tokenizer = options.tokenizer.read_bytes()
        chat_format = ext.ChatFormat(tokenizer, False, CHATML, start="", stops=("<|im_end|>",))
        package = ext.load(options.model)
    else:
        chat_format = ext.chat_format(options.model)
        choices = {"part": "prefill_decode", "signatures": "all", "carry": "auto"}
        package = ext.compile(options.model, cache=True, **choices)
    return Conversation(LanguageModel(package, options.threads), chat_format)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a bundle, or a package")
    parser.add_argument("tokenizer", nargs="?", type=Path, help="the tokenizer.json of a package")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    try:
        conversation = open_conversation(options)
        for line in sys.stdin:
            for piece in conversation.reply(line.strip()):
                print(piece, end="", flush=True)
            print()
    except (ext.Error, OSError, TemplateError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
