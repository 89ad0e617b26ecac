"""Well-known models with no weights: a true header, then a hole the size of the real file.

python -m dev.weightless llama-8b FOLDER
"""

import sys
from dataclasses import replace
from pathlib import Path

from dev import tokenizer, writer
from dev.shapes import Shape

_GEMMA = {"attention.sliding_window": 1024}
_GPT_OSS = {"attention.sliding_window": 128}
_BERT = {"attention.causal": False, "pooling_type": 1}
QWEN35 = {
    "full_attention_interval": 4,
    "rope.dimension_count": 64,
    "rope.dimension_sections": [11, 11, 10, 0],
}
_DEEPSEEK = {
    "attention.kv_lora_rank": 512,
    "attention.value_length": 128,
    "rope.dimension_count": 64,
}
_V2_LITE = _DEEPSEEK | {"leading_dense_block_count": 1, "expert_shared_count": 2}
_R1 = _DEEPSEEK | {
    "attention.q_lora_rank": 1536,
    "leading_dense_block_count": 3,
    "expert_shared_count": 1,
    "expert_gating_func": 2,
}
_R1_MLA = _R1 | {
    "attention.value_length": 512,
    "attention.key_length_mla": 192,
    "attention.value_length_mla": 128,
}

# fmt: off
# Layers, width, heads, KV heads, head size, feed-forward size, vocabulary, trained context.
SHAPES = {
    "llama-1b": Shape("llama", 16, 2048, 32, 8, 64, 8192, 128256, 131072, tied=True),
    "llama-3b": Shape("llama", 28, 3072, 24, 8, 128, 8192, 128256, 131072, tied=True),
    "llama-8b": Shape("llama", 32, 4096, 32, 8, 128, 14336, 128256, 131072),
    "llama-70b": Shape("llama", 80, 8192, 64, 8, 128, 28672, 128256, 131072),
    "mistral-12b": Shape("llama", 40, 5120, 32, 8, 128, 14336, 131072, 131072),
    "qwen-8b": Shape("qwen3", 36, 4096, 32, 8, 128, 12288, 151936, 40960),
    "qwen-32b": Shape("qwen3", 64, 5120, 64, 8, 128, 25600, 151936, 40960),
    "qwen-30b-moe": Shape("qwen3moe", 48, 2048, 32, 4, 128, 6144, 151936, 40960,
                          experts=(128, 8, 768)),
    "qwen-235b-moe": Shape("qwen3moe", 94, 4096, 64, 4, 128, 12288, 151936, 40960, "Q8_0",
                           experts=(128, 8, 1536)),
    "qwen-9b-hybrid": Shape("qwen35", 32, 4096, 16, 4, 256, 12288, 248320, 262144, "Q8_0",
                            ssm=(4096, 128, 32, 16), keys=QWEN35),
    "glm-32b": Shape("glm4", 61, 6144, 48, 2, 128, 23040, 151552, 32768, "IQ4_XS",
                     keys={"rope.dimension_count": 64}, types={"attn_v": "Q5_K"}),
    "gemma-12b": Shape("gemma3", 48, 3840, 16, 8, 256, 15360, 262208, 131072, tied=True,
                       keys=_GEMMA),
    "gemma-27b": Shape("gemma3", 62, 5376, 32, 16, 128, 21504, 262208, 131072, tied=True,
                       keys=_GEMMA),
    "gpt-oss-20b": Shape("gpt-oss", 24, 2880, 64, 8, 64, 2880, 201088, 131072, "Q8_0",
                         experts=(32, 4, 2880), keys=_GPT_OSS, types={"_exps": "MXFP4"}),
    "deepseek-16b": Shape("deepseek2", 27, 2048, 16, 16, 192, 10944, 102400, 163840, "Q4_0",
                          experts=(64, 6, 1408), keys=_V2_LITE),
    "deepseek-671b": Shape("deepseek2", 61, 7168, 128, 1, 576, 18432, 129280, 163840,
                           experts=(256, 8, 2048), keys=_R1_MLA),
    "deepseek-671b-old": Shape("deepseek2", 61, 7168, 128, 128, 192, 18432, 129280, 163840,
                               experts=(256, 8, 2048), keys=_R1),
    "mamba-7b": Shape("mamba2", 64, 4096, 0, 0, 0, 0, 32768, 1048576, ssm=(8192, 128, 128, 8)),
    "embedder": Shape("bert", 12, 768, 12, 12, 64, 3072, 30522, 512, "F16", keys=_BERT),
    "embedder-large": Shape("bert", 24, 1024, 16, 16, 64, 4096, 250002, 512, "F32", keys=_BERT),
}
# fmt: on

_NO_TOKENIZER = {"tokenizer.ggml.model": "none", "tokenizer.ggml.token_type_count": 2}


def make(
    name: str, folder: Path, *, vocabulary: bool = False, shards: int = 1, **changes: object
) -> Path:
    """With `vocabulary`, the header has a tokenizer of the real size, which takes seconds."""
    shape = replace(SHAPES[name], **changes)  # type: ignore[arg-type]
    metadata = tokenizer.metadata(shape.vocabulary) if vocabulary else _NO_TOKENIZER
    return writer.write(folder / f"{name}.gguf", shape, metadata, shards=shards)


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in SHAPES:
        sys.exit(f"usage: python -m dev.weightless NAME FOLDER\nnames: {', '.join(SHAPES)}")
    print(make(sys.argv[1], Path(sys.argv[2]), vocabulary=True))
