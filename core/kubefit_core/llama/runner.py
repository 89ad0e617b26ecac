"""Runs batches of tokens through a loaded model, and reads their logits or embeddings."""

import ctypes
import functools
from collections.abc import Iterable, Sequence
from ctypes import c_int32, c_void_p
from typing import NamedTuple

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from kubefit_core.errors import KubefitError
from kubefit_core.llama import library
from kubefit_core.llama.load import Loaded
from kubefit_core.llama.memory import KvMemory
from kubefit_core.llama.vocabulary import Vocabulary

_FAILURES = {1: "the cache is full", -1: "the batch is invalid", -2: "out of memory"}

# These return plain addresses, by which `_floats` finds the views that it has already made.
_get_logits = library.function("llama_get_logits_ith", c_void_p, c_void_p, c_int32)
_get_embedding = library.function("llama_get_embeddings_seq", c_void_p, c_void_p, c_int32)


class Run(NamedTuple):
    """Consecutive tokens of one sequence."""

    seq_id: int
    position: int
    tokens: Sequence[int]
    outputs: int
    """How many of the last tokens need an output."""


@functools.lru_cache(maxsize=256)  # the same few rows of llama.cpp's output come up at every step
def _floats(address: int, count: int) -> NDArray[np.float32]:
    return np.frombuffer(memoryview((ctypes.c_float * count).from_address(address)), np.float32)


class Runner:
    def __init__(self, loaded: Loaded) -> None:
        self.vocabulary = Vocabulary(loaded.model)
        self.embedding_length: int = llama_cpp.llama_model_n_embd_out(loaded.model)
        self.memory = KvMemory(loaded)
        self._context = loaded.context
        self._batch = llama_cpp.llama_batch_ext_init(self._context)

    def process(self, runs: Iterable[Run]) -> list[int]:
        """Computes the runs as one batch, and returns the batch index of each run's last token."""
        batch, last_indexes = self._batch, []
        llama_cpp.llama_batch_ext_clear(batch)
        for seq_id, start, tokens, outputs in runs:
            for position, token in enumerate(tokens, start):
                index = llama_cpp.llama_batch_ext_add_token(batch, seq_id, token)
                if not llama_cpp.llama_batch_ext_set_pos(batch, index, c_int32(position)):
                    raise KubefitError(f"llama.cpp failed to run a batch: {_FAILURES[-1]}")
            for output in range(outputs):
                llama_cpp.llama_batch_ext_set_output_logits(batch, index - output, True)
            last_indexes.append(index)
        if code := llama_cpp.llama_process(
            self._context, llama_cpp.LLAMA_PROCESS_TYPE_DECODE, batch
        ):
            cause = "; ".join([_FAILURES.get(code, f"code {code}"), *library.errors[-3:]])
            raise KubefitError(f"llama.cpp failed to run a batch: {cause}")
        llama_cpp.llama_synchronize(self._context)
        return last_indexes

    def logits(self, index: int) -> NDArray[np.float32]:
        """Returns a view that may be edited, and that lasts until the next batch."""
        return _floats(_get_logits(self._context, index), self.vocabulary.size)

    def embedding(self, seq_id: int) -> NDArray[np.float32]:
        """Returns a view that lasts until the next batch."""
        return _floats(_get_embedding(self._context, seq_id), self.embedding_length)

    def clear(self) -> None:
        self.memory.clear()
