"""A real model that says what a test needs it to, token for token.

Its layer does nothing and its embeddings are one-hot, so each token decides the next. A prompt
that ends with a script's cue is answered with that script.
"""

import itertools

import gguf
import numpy as np

from dev import tokenizer, writer
from dev.shapes import Shape

_BASE = tokenizer.metadata(tokenizer.SMALLEST)
_END = _BASE["tokenizer.ggml.eos_token_id"]
_WIDTH = 384
_NORMAL, _CONTROL, _UNUSED = 1, 3, 5


def make(path, scripts, template, controls=()):
    """`scripts` maps a cue, which is one character, to pieces that no other script has."""
    tokens = list(_BASE["tokenizer.ggml.tokens"])
    kinds = list(_BASE["tokenizer.ggml.token_type"])

    def token(piece):
        data = piece if isinstance(piece, bytes) else piece.encode()
        text = piece if piece in controls else "".join(tokens[byte] for byte in data)
        if text not in tokens:
            tokens.append(text)
            kinds.append(_CONTROL if piece in controls else _NORMAL)
        return tokens.index(text)

    following = {}
    for cue, pieces in scripts.items():
        chain = [token(piece) for piece in (cue, *pieces)]
        assert not following.keys() & chain, "a piece is used twice"
        following |= itertools.pairwise(chain)
    for control in controls:
        token(control)
    kinds += [_UNUSED] * (_WIDTH - len(tokens))
    tokens += [f"unused{number}" for number in range(len(tokens), _WIDTH)]

    def fill(name, dimensions, kind):
        values = np.full(dimensions[::-1], "norm" in name, np.float32)
        if name == "token_embd.weight":
            np.fill_diagonal(values, 1)
        if name == "output.weight":
            for each in range(_WIDTH):
                values[following.get(each, _END), each] = 1
        return gguf.quantize(values, kind)

    metadata = _BASE | {
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": kinds,
        "tokenizer.chat_template": template,
    }
    shape = Shape("llama", 1, _WIDTH, 2, 2, 64, 32, _WIDTH, 2048, "F32")
    return writer.write(path, shape, metadata, fill)
