"""The chat example, on a tiny language model whose words are the numbers of its tokens."""

import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from bundle_writer import MODEL, SETTINGS, TOKENIZER, litertlm, packed_tokenizer, proto
from pages import ROOT
from settings import MODERN

import tvm_tflite_ext as ext

tokenizers = pytest.importorskip("tokenizers", reason="it needs Python 3.11")

WORDS = ["<|im_start|>", "user", "<|im_end|>", "assistant", *map(str, range(4, 512))]
END_OF_TURN = 2
CACHE_LENGTH = 64
TEMPLATE = "{{ messages[0].content }} 10"


def litert_reply(path, prompt):
    """Greedily, with one step for every token."""
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_path=str(path), experimental_op_resolver_type=kernels)
    decode = interpreter.get_signature_runner("decode")
    details = decode.get_input_details()
    cache = {name: np.zeros(details[name]["shape"], "float32") for name in details if "kv" in name}
    tokens = list(prompt)
    for position in range(CACHE_LENGTH):
        token = np.int32([[tokens[position]]])
        cache = decode(tokens=token, input_pos=np.int32([position]), **cache)
        likeliest = int(cache.pop("logits").argmax())
        if position + 1 == len(tokens):
            if likeliest == END_OF_TURN:
                break
            tokens.append(likeliest)
    return tokens[len(prompt) :]


def tokenizer_json():
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="4"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.add_tokens([WORDS[0], WORDS[END_OF_TURN]])
    return tokenizer.to_str().encode()


def chat(folder, question, *arguments):
    command = [sys.executable, ROOT / "examples" / "chat.py", *arguments]
    typed = " ".join(map(str, question))
    done = subprocess.run(command, cwd=folder, input=typed, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [WORDS.index(word) for word in done.stdout.split()]


@MODERN.needed
def test_the_reply_is_that_of_litert(tmp_path):
    model = MODERN / "tiny_llm_int4.tflite"
    # The bundle's graph then comes from the cache.
    ext.compile(model, signatures="all", carry="auto", cache=True).save(tmp_path / "model.tar")
    (tmp_path / "tokenizer.json").write_bytes(tokenizer_json())
    # Two chunks of the prefill, and a part of a third.
    question = list(range(100, 135))
    wanted = litert_reply(model, [0, 1, *question, END_OF_TURN, 0, 3])
    assert wanted
    assert chat(tmp_path, question, "model.tar", "tokenizer.json") == wanted

    # A bundle has a start token, a template and a stop token of its own.
    wanted = litert_reply(model, [9, *question, 10])
    stop = wanted[-1]
    settings = proto((1, proto((2, "9"))), (2, proto((1, proto((1, stop))))), (7, TEMPLATE))
    bundle = litertlm(
        (SETTINGS, None, settings),
        (TOKENIZER, None, packed_tokenizer(tokenizer_json())),
        (MODEL, "tf_lite_prefill_decode", model.read_bytes()),
    )
    (tmp_path / "model.litertlm").write_bytes(bundle)
    assert wanted.index(stop)
    assert chat(tmp_path, question, "model.litertlm") == wanted[: wanted.index(stop)]
