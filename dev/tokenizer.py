"""A made-up tokenizer of any size: every byte, ChatML's control tokens, and merges of letters."""

import itertools
import string
from typing import Any

CONTROL = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
SMALLEST = 256 + len(CONTROL) + 1

_TEMPLATE = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_NORMAL, _CONTROL = 1, 3


def metadata(size: int) -> dict[str, Any]:
    """Token `n` is byte `n` up to 255, and the control tokens follow."""
    # Byte-level BPE writes each byte that is not a visible character as one from U+0100 on.
    hidden = [b for b in range(256) if not chr(b).isprintable() or chr(b) == " "]
    tokens = [chr(256 + hidden.index(b)) if b in hidden else chr(b) for b in range(256)]
    spellings = (
        "".join(letters)
        for length in itertools.count(2)
        for letters in itertools.product(string.ascii_lowercase, repeat=length)
    )
    words = list(itertools.islice(spellings, size - 256 - len(CONTROL)))
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": [*tokens, *CONTROL, *words],
        "tokenizer.ggml.token_type": [_NORMAL] * 256 + [_CONTROL] * 3 + [_NORMAL] * len(words),
        "tokenizer.ggml.merges": [
            f"{word[:cut]} {word[cut:]}" for word in words for cut in range(1, len(word))
        ],
        "tokenizer.ggml.bos_token_id": 256,
        "tokenizer.ggml.eos_token_id": 258,
        "tokenizer.ggml.eot_token_id": 258,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.ggml.token_type_count": 2,
        "tokenizer.chat_template": _TEMPLATE,
    }
