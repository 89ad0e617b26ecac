"""Host memory that llama.cpp's breakdown leaves out. docs/server.md says how it was measured."""

from kubefit_core.memory import limits
from kubefit_core.memory.dry_run import Measurement
from kubefit_core.plan import Layout
from kubefit_core.units import GIB, MIB

# Idle, the front holds 46 MiB, its two children 37 each, and their libraries 40.
_PROCESSES = 160 * MIB
# The kernel's share, the graph's own structures, and what a download has not yet written out.
_SUNDRY = 24 * MIB
# Seven real vocabularies took 6 to 9 times their header, in each child. The front reads it once.
_PER_HEADER_BYTE = 2 * 7.5 + 1
# For each token of the vocabulary: llguidance's tables (335 to 385 bytes), and sampling's arrays.
_PER_TOKEN = 380 + 40
# llama.cpp's books for each cell of the cache, and for each sequence that a cell is part of.
_PER_CELL = 112
_PER_SEQUENCE_CELL = 56
# Not measured: an allowance for the driver, cuBLAS and the kernels that they load.
_CUDA = 768 * MIB
_PER_GPU = 256 * MIB
# About six windows of Gemma 3 12B, or 40 states of Qwen3.5 9B.
_MOST_CHECKPOINT_BYTES = 2 * GIB
_LEAST_CHECKPOINT_BYTES = 256 * MIB  # twice a small model's cache parks only a few conversations


def host_reserve(
    layout: Layout, *, vocabulary: int, header_bytes: int, embedding_length: int, gpus: int
) -> int:
    requests = (
        limits.queue_bytes(layout, embedding_length)
        + limits.parsing_bytes(layout.context)
        + limits.prompt_bytes(layout.context)
    )
    engine = _PER_CELL * layout.cache_tokens
    if layout.pools:
        engine += 4 * layout.micro_batch * embedding_length
    else:
        engine += _PER_SEQUENCE_CELL * layout.sequences * layout.context
        engine += (4 * layout.sequences + _PER_TOKEN) * vocabulary
        engine += limits.grammar_bytes(layout.concurrency)
    cuda = _CUDA + _PER_GPU * gpus if gpus else 0
    return _PROCESSES + _SUNDRY + int(_PER_HEADER_BYTE * header_bytes) + requests + engine + cuda


def checkpoint_bytes(usage: Measurement, *, stateful: bool, host: int, spare: int | None) -> int:
    """For checkpoints and parking. The pod needs `host` bytes, and its node has `spare` more."""
    cache = sum(each.cache for each in (usage.host, *usage.gpus))
    most = _MOST_CHECKPOINT_BYTES
    if spare is not None:
        most = max(0, min(most, spare // 2))
    if stateful:  # the cache has a state for each sequence, so this is room for two of each
        return min(max(2 * cache, _LEAST_CHECKPOINT_BYTES), most) // MIB * MIB
    # An ordinary model shares prefixes without it, so it gets a small part of what it takes anyway.
    size = min(3 * cache, (host + sum(map(sum, usage.gpus))) // 4, most) // MIB * MIB
    # Beside a far larger cache it would add little. And without flash attention llama.cpp may keep
    # values transposed, and then takes many times their size to copy them.
    return size if 4 * size >= cache and usage.flash_attention else 0
