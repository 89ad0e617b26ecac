"""Well-known models at full size, with random weights written directly as quantized blocks.

They take the memory and the time of the real model, and their logits are finite and varied. They
write only letters, and never end their turn.
"""

import math
import zlib
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from dev import tiny, tokenizer, weightless, writer


def make(name: str, folder: Path) -> Path:
    shape = weightless.SHAPES[name]
    metadata = tokenizer.metadata(shape.vocabulary)
    return writer.write(folder / f"random-{name}.gguf", shape, metadata, random_blocks)


def random_blocks(name: str, dimensions: tuple[int, ...], kind: Type) -> np.ndarray:
    """Random bytes, under scales that give a mean of 0 and keep activations near a size of 1."""
    if kind in (Type.F32, Type.F16):
        return tiny.random_tensor(name, dimensions, kind)
    weights_per_block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    size = math.prod(dimensions) // weights_per_block * block_bytes
    words = np.random.SFC64(zlib.crc32(name.encode())).random_raw(math.ceil(size / 8))
    blocks = words.view(np.uint8)[:size].reshape(-1, block_bytes)
    _set_scales(blocks, kind, deviation=1 if "embd" in name else 1 / math.sqrt(dimensions[0]))
    rows = blocks.reshape(*dimensions[:0:-1], -1)
    if name == "output.weight":
        rows[: tokenizer.SMALLEST] = 0  # single bytes and control tokens are never the likeliest
    return rows


def _set_scales(blocks: np.ndarray, kind: Type, deviation: float) -> None:
    """The layouts are ggml's. A uniform draw from n levels has a deviation of n / sqrt(12)."""

    def halves(*values: float) -> np.ndarray:
        return np.array(values, np.float16).view(np.uint8)

    if kind == Type.Q8_0:
        blocks[:, :2] = halves(deviation * math.sqrt(12) / 256)
    elif kind == Type.Q4_K:
        step = deviation * math.sqrt(12) / 16
        # A step and an offset, then the packed multiples of them for eight groups: all are 1.
        blocks[:, :16] = np.concatenate([halves(step, 7.5 * step), [1] * 8, [0x11] * 4])
    elif kind == Type.Q6_K:
        # The multiples for 16 groups alternate between 1 and -1, and the step follows them.
        step = deviation * math.sqrt(12) / 64
        blocks[:, -18:] = np.concatenate([[1, 0xFF] * 8, halves(step)])
    else:
        raise ValueError(f"random blocks of type {kind.name} cannot be written")
