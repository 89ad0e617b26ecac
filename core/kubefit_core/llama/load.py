"""A model and its context, made from a Layout. Dry runs and real loads both come through here."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import llama_cpp

from kubefit_core.errors import KubefitError
from kubefit_core.llama import library
from kubefit_core.llama.library import Device
from kubefit_core.plan import Layout

_LOAD_WITHOUT_MMAP = 0  # mapped weights count twice in RSS once repacked, and abort a dry run
_CACHE_TYPES = {
    "f16": llama_cpp.GGML_TYPE_F16,
    "q8_0": llama_cpp.GGML_TYPE_Q8_0,
    "q4_0": llama_cpp.GGML_TYPE_Q4_0,
}
_POOLING = {
    None: llama_cpp.LLAMA_POOLING_TYPE_NONE,
    "mean": llama_cpp.LLAMA_POOLING_TYPE_MEAN,
    "cls": llama_cpp.LLAMA_POOLING_TYPE_CLS,
    "last": llama_cpp.LLAMA_POOLING_TYPE_LAST,
}


class LoadError(KubefitError):
    """llama.cpp refused the model or its settings."""

    def __init__(self) -> None:
        super().__init__(f"llama.cpp cannot load the model: {'; '.join(library.errors[:2])}")


class Buffers(NamedTuple):
    weights: int = 0
    cache: int = 0
    compute: int = 0


class Breakdown(NamedTuple):
    host: Buffers
    gpus: list[Buffers]


class _MapNode(ctypes.Structure):
    """A node of libstdc++'s `std::map<buffer type, three sizes>`."""

    _fields_ = (
        ("color", ctypes.c_int),
        ("parent", ctypes.c_void_p),
        ("left", ctypes.c_void_p),
        ("right", ctypes.c_void_p),
        ("buffer_type", ctypes.c_void_p),
        ("sizes", ctypes.c_size_t * 3),
    )


class _Map(ctypes.Structure):
    _fields_ = (
        ("compare", ctypes.c_void_p),
        ("color", ctypes.c_int),
        ("root", ctypes.c_void_p),
        ("first", ctypes.c_void_p),
        ("last", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
    )


@dataclass
class Loaded:
    model: llama_cpp.llama_model_p
    context: llama_cpp.llama_context_p
    devices: Sequence[Device]

    def breakdown(self) -> Breakdown:
        get = library.function(
            "_Z26llama_get_memory_breakdownPK13llama_context", _Map, ctypes.c_void_p
        )
        sizes: dict[int, Buffers] = {}
        pending = [get(self.context).root]
        while pending:
            if address := pending.pop():
                node = _MapNode.from_address(address)
                sizes[node.buffer_type] = Buffers(*node.sizes)
                pending += [node.left, node.right]
        gpus = [sizes.pop(device.buffer_type, Buffers()) for device in self.devices]
        return Breakdown(Buffers(*map(sum, zip(*sizes.values(), strict=True))), gpus)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        llama_cpp.llama_free(self.context)
        llama_cpp.llama_model_free(self.model)


def load(
    path: Path,
    layout: Layout,
    devices: Sequence[Device] = (),
    *,
    threads: int = 1,
    dry: bool = False,
) -> Loaded:
    """With `dry`, lay everything out but allocate nothing and read no weights."""
    library.start()
    library.errors.clear()
    model = _load_model(path, layout, devices, dry)
    context = llama_cpp.llama_init_from_model(model, _context_params(layout, threads))
    if not context:
        llama_cpp.llama_model_free(model)
        raise LoadError
    return Loaded(model, context, devices)


def _load_model(
    path: Path, layout: Layout, devices: Sequence[Device], dry: bool
) -> llama_cpp.llama_model_p:
    params = llama_cpp.llama_model_default_params()
    pointers = (ctypes.c_void_p * (len(devices) + 1))(*[device.pointer for device in devices])
    params.devices = ctypes.addressof(pointers)
    params.n_gpu_layers = sum(layout.layer_split)
    params.tensor_split = (ctypes.c_float * llama_cpp.llama_max_devices())(*layout.layer_split)
    params.load_mode = _LOAD_WITHOUT_MMAP
    params.no_alloc = dry
    model = llama_cpp.llama_model_load_from_file(bytes(path), params)
    if not model:
        raise LoadError
    return model


def _context_params(layout: Layout, threads: int) -> llama_cpp.llama_context_params:
    params = llama_cpp.llama_context_default_params()
    params.n_ctx = layout.cache_tokens
    params.n_batch = params.n_ubatch = layout.micro_batch
    params.n_seq_max = layout.sequences
    params.embeddings = layout.task == "embed"
    params.n_outputs_max = layout.micro_batch if params.embeddings else layout.sequences
    params.pooling_type = _POOLING[layout.pooling]
    params.type_k = params.type_v = _CACHE_TYPES[layout.cache_type]
    params.n_threads = params.n_threads_batch = threads
    params.kv_unified = True
    params.swa_full = False
    params.no_perf = True
    return params
