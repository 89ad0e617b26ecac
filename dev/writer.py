"""Writes a Shape as GGUF, giving each tensor the type that llama.cpp's quantizer would."""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from dev.shapes import Shape
from kubefit_core.units import round_up

Fill = Callable[[str, tuple[int, ...], Type], np.ndarray]
"""The stored bytes of a tensor, from its name, dimensions and type."""

_UNQUANTIZED = re.compile(r"norm|bias$|gate_inp|conv1d|ssm_[ad]$|token_types|position_embd")
_FOR_SHORT_ROWS = {"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}


def write(
    path: Path, shape: Shape, metadata: dict[str, Any], fill: Fill | None = None, shards: int = 1
) -> Path:
    """Without `fill`, the weights are a hole in the file. Returns the first shard's path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    tensors = [(name, size, tensor_type(shape, name, size)) for name, size in shape.tensors()]
    each = math.ceil(len(tensors) / shards)
    writer = gguf.GGUFWriter(path, shape.architecture, split_max_tensors=each if shards > 1 else 0)
    for key, value in (shape.metadata() | metadata).items():
        if type(value) is int:
            writer.add_uint32(key, value)
        else:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    sizes = []
    for name, dimensions, kind in tensors:
        block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        sizes.append(math.prod(dimensions) // block * block_bytes)
        writer.add_tensor_info(name, dimensions[::-1], np.dtype(np.float32), sizes[-1], kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for tensor in tensors if fill else ():
        writer.write_tensor_data(fill(*tensor))  # type: ignore[misc]
    writer.close()
    paths = writer.format_shard_names(path)
    for index, shard in enumerate(() if fill else paths):
        parts = shard.stat().st_size, *sizes[index * each : (index + 1) * each]
        os.truncate(shard, sum(round_up(part, writer.data_alignment) for part in parts))
    return paths[0]


def tensor_type(shape: Shape, name: str, dimensions: tuple[int, ...]) -> Type:
    if len(dimensions) == 1 or _UNQUANTIZED.search(name):
        return Type.F32
    stated = [kind for pattern, kind in shape.types.items() if re.search(pattern, name)]
    kind = stated[0] if stated else _mixed(shape, name)
    if dimensions[0] % gguf.GGML_QUANT_SIZES[Type[kind]][0]:
        kind = _FOR_SHORT_ROWS.get(kind, "F16")
    return Type[kind]


def _mixed(shape: Shape, name: str) -> str:
    base = shape.quantization.removesuffix("_M")
    if base in ("F32", "F16", "Q8_0"):
        return base
    if name == ("token_embd.weight" if shape.tied else "output.weight"):
        return "Q6_K"
    match = re.match(r"blk\.(\d+)\.(attn_v\.|ffn_down)", name)
    if not match or base == shape.quantization:
        return base
    layer, eighth = int(match[1]), shape.layers // 8
    if layer < eighth or layer >= 7 * shape.layers // 8 or (layer - eighth) % 3 == 2:
        return "Q6_K"
    return "Q5_K" if match[2] == "attn_v." and shape.layers == 80 else base
