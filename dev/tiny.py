"""Tiny real models of every family, with seeded random weights.

They answer in printable ASCII and never end their turn unless made to. What they say depends on
the whole context, as far back as the family can see.
"""

import zlib
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np

from dev import tokenizer, writer
from dev.shapes import Shape
from dev.weightless import QWEN35

WINDOW = 64
CONTEXT = 4096

_DENSE = Shape("llama", 2, 128, 4, 2, 64, 256, tokenizer.SMALLEST + 28, CONTEXT, "F32")
_MLA = {
    "attention.kv_lora_rank": 64,
    "attention.q_lora_rank": 64,
    "attention.value_length": 64,
    "attention.key_length_mla": 64,
    "attention.value_length_mla": 32,
    "rope.dimension_count": 32,
    "leading_dense_block_count": 1,
    "expert_shared_count": 1,
}
_SLIDING = {"attention.sliding_window": WINDOW, "attention.sliding_window_pattern": 2}
FAMILIES = {
    "dense": _DENSE,
    "moe": replace(_DENSE, architecture="qwen3moe", experts=(4, 2, 64)),
    "sliding-window": replace(_DENSE, architecture="gemma3", layers=4, keys=_SLIDING),
    "mla": replace(
        _DENSE, architecture="deepseek2", kv_heads=1, head=96, experts=(4, 2, 64), keys=_MLA
    ),
    "hybrid": replace(_DENSE, architecture="qwen35", layers=4, ssm=(256, 64, 4, 2), keys=QWEN35),
    "recurrent": replace(
        _DENSE, architecture="mamba2", heads=0, kv_heads=0, head=0, ffn=0, ssm=(256, 64, 4, 1)
    ),
    "encoder": replace(
        _DENSE, architecture="bert", heads=2, keys={"attention.causal": False, "pooling_type": 1}
    ),
}
_EAGLE3 = {"target_layers": [1, 2, 3], "target_hidden_size": _DENSE.width}
DRAFTING = {
    "moe-mtp": replace(FAMILIES["moe"], architecture="mellum", mtp=True),
    "hybrid-mtp": replace(FAMILIES["hybrid"], mtp=True),
    "eagle3": replace(_DENSE, architecture="eagle3", layers=1, keys=_EAGLE3),
}
"""Models with an MTP head, and an EAGLE-3 head for "hybrid" or for "dense" with four layers."""


def make(family: str, folder: Path, *, shards: int = 1, **changes: object) -> Path:
    """`changes` are to the fields of its Shape, such as `quantization="Q4_0"`."""
    shape = replace((FAMILIES | DRAFTING)[family], **changes)  # type: ignore[arg-type]
    metadata = tokenizer.metadata(shape.vocabulary)
    return writer.write(folder / f"tiny-{family}.gguf", shape, metadata, random_tensor, shards)


def random_tensor(
    name: str, dimensions: tuple[int, ...], kind: gguf.GGMLQuantizationType
) -> np.ndarray:
    random = np.random.default_rng(zlib.crc32(name.encode()))
    values: np.ndarray = random.standard_normal(dimensions[::-1])
    if name.endswith("ssm_a"):
        values = -0.001 * np.abs(values)  # state fades over about a thousand tokens
    elif name.endswith("bias"):
        values *= 0.02
    elif "norm" in name:
        values = 1 + 0.1 * values
    elif "embd" not in name:
        values /= np.sqrt(dimensions[0])
    if name.endswith(("attn_q.weight", "attn_q_b.weight", "attn_q_norm.weight")):
        values *= 2  # attention picks out tokens, rather than averaging them all away
    if name == "output.weight":
        values *= 3
        values[:32] = values[127 : 256 + len(tokenizer.CONTROL)] = 0
    return gguf.quantize(values.astype(np.float32), kind)
