"""Chat with SmolLM2, from one package.

    tvmc compile smollm2.tflite --signatures all --carry auto -o smollm2.tar
    python examples/chat.py smollm2.tar tokenizer.json

The model is one that litert-torch converted, and tokenizer.json is that of
HuggingFaceTB/SmolLM2-135M-Instruct. This needs `pip install "tokenizers>=1"`.
"""

import argparse
import sys

import numpy as np
from tokenizers import Tokenizer

import tvm_tflite_ext as ext

END_OF_TURN = "<|im_end|>"
TURN = f"<|im_start|>user\n{{}}{END_OF_TURN}\n<|im_start|>assistant\n"


class Conversation:
    """The package's cache holds the tokens so far, of which there are `position`."""

    def __init__(self, package, threads):
        module = package.executor(threads)
        prefill = next(each for each in package.signatures if each.key.startswith("prefill"))
        self.prefill = module.signature(prefill.key)
        self.decode = module.signature("decode")
        self.chunk = prefill.inputs[0].shape[-1]
        self.capacity = package.states[0].shape[1]
        self.position = 0

    def read(self, tokens):
        while tokens and self.position + self.chunk <= self.capacity:
            taken, tokens = tokens[: self.chunk], tokens[self.chunk :]
            # Later tokens overwrite what the padding leaves in the cache.
            padded = np.pad(taken, (0, self.chunk - len(taken)))
            self.prefill.run(tokens=[padded], input_pos=self.position + np.arange(self.chunk))
            self.position += len(taken)
        for token in tokens:
            self.step(token)

    def step(self, token):
        """Gives the likeliest next token."""
        self.decode.run(tokens=[[token]], input_pos=[self.position])
        self.position += 1
        return int(self.decode.get_output("logits").numpy().argmax())

    def reply(self, prompt, end):
        # Only a step gives logits, so the prompt's last token goes through one.
        self.read(prompt[:-1])
        token = prompt[-1]
        while self.position < self.capacity and (token := self.step(token)) != end:
            yield token


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("package")
    parser.add_argument("tokenizer")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    tokenizer = Tokenizer.from_file(options.tokenizer).compile()
    conversation = Conversation(ext.load(options.package), options.threads)

    end_of_reply = ""
    for line in sys.stdin:
        prompt = tokenizer.encode(end_of_reply + TURN.format(line.strip())).ids
        if conversation.position + len(prompt) > conversation.capacity:
            sys.exit("the model's cache is full")
        text = tokenizer.decode_stream(skip_special_tokens=True)
        for token in conversation.reply(prompt, tokenizer.token_to_id(END_OF_TURN)):
            print(text.step(token) or "", end="", flush=True)
        print()
        end_of_reply = f"{END_OF_TURN}\n"


if __name__ == "__main__":
    main()
