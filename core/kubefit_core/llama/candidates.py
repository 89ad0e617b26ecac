"""Has a GPU pick the likeliest tokens of each output, so that only those are read back.

After a batch, llama.cpp asks its backend to copy every row of logits to the host. `CandidatePicker`
takes that one call over, and queues a top-k of all the rows and a copy of its result instead. The
rows stay on the card until the next batch, so any of them can still be read whole.

It allocates nothing, so plans need not know of it. The first row is copied whole, and the card then
writes the other rows' candidates over it. They arrive in llama.cpp's own pinned buffer, in the
place of rows that were not copied. Many outputs of a small vocabulary borrow several rows so.
A fault here would give wrong tokens in silence, so the warm-up checks it on the card in use.

llama.cpp's backend samplers do not serve here. They give no way to a whole row once they have run,
make the pinned buffer four times as large, run a top-k for each row apart, and put a chain in the
graph for every slot and draft, used or not.
"""

import ctypes
import math
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from typing import NamedTuple

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from kubefit_core.llama import library, structs
from kubefit_core.llama.library import function

CANDIDATES = 128
"""It is twice the largest top-k that models recommend, which leaves room for penalties."""

# CUDA's top-k takes up to 64 KiB a row from the scratch pool. For this many rows that is less than
# `scratch` counts for the product that made them.
_ROWS_AT_ONCE = 128
_FEWEST_OUTPUTS = 4  # below this, the host's pass over the rows is hardly worth ten more kernels
_GRAPH_NODES = 256
_GRAPH_BYTES = 1 << 18
_WORD = 4  # the bytes of a logit, and of a token
_RESULT_WORDS = 2 * CANDIDATES + 1  # for a row: its candidates, their logits, and its sum

_COPY = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_void_p, c_size_t, c_size_t)
_new_tensor = function("ggml_new_tensor_3d", c_void_p, c_void_p, c_int, *[c_int64] * 3)
_new_graph = function("ggml_new_graph_custom", c_void_p, c_void_p, c_size_t, c_bool)
_reset = function("ggml_reset", None, c_void_p)
_top_k = function("ggml_top_k", c_void_p, c_void_p, c_void_p, c_int)
_get_rows = function("ggml_get_rows", c_void_p, c_void_p, c_void_p, c_void_p)
_sum_rows = function("ggml_sum_rows", c_void_p, c_void_p, c_void_p)
_place = function("ggml_backend_tensor_alloc", c_int, c_void_p, c_void_p, c_void_p)
_add_to_graph = function("ggml_build_forward_expand", None, c_void_p, c_void_p)
_supports = function("ggml_backend_supports_op", c_bool, c_void_p, c_void_p)
_compute = function("ggml_backend_graph_compute_async", c_int, c_void_p, c_void_p)
_read = function("ggml_backend_tensor_get", None, c_void_p, c_void_p, c_size_t, c_size_t)


class Candidates(NamedTuple):
    """The likeliest tokens of several outputs, a row for each."""

    tokens: NDArray[np.int32]
    """They are in no order."""
    logits: NDArray[np.float32]
    floors: NDArray[np.float32]
    """No other token has a logit above this. It is infinite where nothing is known of a row."""


class CandidatePicker:
    def __init__(self, context: llama_cpp.llama_context_p, device: library.Device, width: int):
        """`device` has the output layer, and `width` is the size of the vocabulary."""
        self._address = _backend_of(context, device)
        self._backend = structs.Backend.from_address(self._address)
        self._plain_copy = _COPY(self._backend.get_tensor_async or 0)
        self._callback = _COPY(self._on_copy)
        self._callback_address = ctypes.cast(self._callback, c_void_p).value
        self._width, self._row_bytes = width, width * _WORD
        # Every graph is built at the same address, by which CUDA keeps one captured graph for all.
        self._arena = ctypes.create_string_buffer(_GRAPH_BYTES)
        self._ggml = function("ggml_init", c_void_p, structs.InitParams)(
            structs.InitParams(_GRAPH_BYTES, ctypes.addressof(self._arena), True)
        )
        self._graph: int | None = None
        self._graph_key: tuple[int, ...] = ()
        self._error: BaseException | None = None
        self._outputs = self._lent = self._tensor = self._host = 0
        self._on_card: set[int] = set()

    def suits(self, outputs: int) -> bool:
        fewest = max(_FEWEST_OUTPUTS, 2 * self._rows_to_lend(outputs))
        return outputs >= fewest and bool(self._plain_copy)

    @contextmanager
    def picking(self, outputs: int) -> Iterator[None]:
        """Wraps the call that submits a batch, each run of which must end in an output.

        Where llama.cpp divides the outputs among micro-batches, each overwrites the one before on
        the card. No copy then has the expected size, and all go through as they are.
        """
        self._outputs, self._on_card = outputs, set()
        self._lent = self._rows_to_lend(outputs)
        plain = self._backend.get_tensor_async
        if self.suits(outputs):
            self._backend.get_tensor_async = self._callback_address
        try:
            yield
        finally:
            self._backend.get_tensor_async = plain
        if self._error:
            raise self._error

    def collect(self) -> Candidates | None:
        """Returns the finished batch's candidates, if any. It must come before `fetch`."""
        if not self._on_card:
            return None
        lent, size = self._lent, self._outputs * CANDIDATES
        arrived = (ctypes.c_float * (self._outputs * _RESULT_WORDS)).from_address(
            self._host + lent * self._row_bytes
        )
        words = np.frombuffer(memoryview(arrived), np.float32).copy()
        tokens, logits = words[: 2 * size].reshape(2, self._outputs, CANDIDATES)
        tokens[:lent] = logits[:lent] = 0
        # A top-k may pass over a NaN, which a row's sum does not.
        floors = np.where(words[2 * size :] < np.inf, logits.min(axis=1), np.float32(np.inf))
        floors[:lent] = np.inf
        return Candidates(tokens.view(np.int32), logits, floors)

    def fetch(self, address: int) -> None:
        """Makes sure that llama.cpp's row of logits at this address has been copied there."""
        offset = address - self._host
        if (row := offset // self._row_bytes) in self._on_card:
            self._on_card.remove(row)
            _read(self._tensor, address, offset, self._row_bytes)

    def _rows_to_lend(self, outputs: int) -> int:
        return math.ceil(outputs * _RESULT_WORDS / self._width)

    def _on_copy(self, backend: int, tensor: int, host: int, offset: int, size: int) -> None:
        try:
            source = structs.Tensor.from_address(tensor)
            is_logits = source.ne[0] == self._width and size == self._outputs * self._row_bytes
            if is_logits and not self._on_card and (graph := self._graph_for(source)):
                self._queue(graph, tensor, host)
            else:
                self._plain_copy(backend, tensor, host, offset, size)
        except BaseException as error:  # ctypes would drop it, and leave stale logits
            self._error = error

    def _queue(self, graph: int, tensor: int, host: int) -> None:
        lent_bytes = self._lent * self._row_bytes
        self._plain_copy(self._address, tensor, host, 0, lent_bytes)
        if status := _compute(self._address, graph):
            raise RuntimeError(f"ggml failed to pick candidates, with status {status}")
        result_bytes = self._outputs * _RESULT_WORDS * _WORD
        self._plain_copy(self._address, tensor, host + lent_bytes, 0, result_bytes)
        self._tensor, self._host = tensor, host
        self._on_card = set(range(self._lent, self._outputs))

    def _graph_for(self, logits: structs.Tensor) -> int | None:
        key = logits.buffer, logits.data, self._outputs
        if key != self._graph_key:
            self._graph, self._graph_key = self._build(logits), key
        return self._graph

    def _build(self, logits: structs.Tensor) -> int | None:
        """Returns a graph that writes all the tokens, then their logits, then each row's sum.

        The lent rows' own places in those are left as they are. None means that the backend lacks
        one of the operations.
        """
        ggml, size = self._ggml, self._outputs * CANDIDATES
        _reset(ggml)
        graph: int = _new_graph(ggml, _GRAPH_NODES, False)

        def at(word: int, tensor: int) -> int:
            _place(logits.buffer, tensor, logits.data + word * _WORD)
            return tensor

        for first in range(self._lent, self._outputs, _ROWS_AT_ONCE):
            count = min(_ROWS_AT_ONCE, self._outputs - first)
            rows, singly = (
                at(first * self._width, _new_tensor(ggml, llama_cpp.GGML_TYPE_F32, *shape))
                for shape in ((self._width, count, 1), (1, self._width, count))
            )
            tokens = at(first * CANDIDATES, _top_k(ggml, rows, CANDIDATES))
            values = at(size + first * CANDIDATES, _get_rows(ggml, singly, tokens))
            sums = at(2 * size + first, _sum_rows(ggml, rows))
            for node in (tokens, values, sums):
                if not _supports(self._address, node):
                    return None
                _add_to_graph(graph, node)
        return graph


def _backend_of(context: llama_cpp.llama_context_p, device: library.Device) -> int:
    """Finds the context's own backend for a device, whose queue holds the batch's work."""
    scheduler = function("_ZNK13llama_context9get_schedEv", c_void_p, c_void_p)(context)
    count = function("ggml_backend_sched_get_n_backends", c_int, c_void_p)(scheduler)
    get = function("ggml_backend_sched_get_backend", c_void_p, c_void_p, c_int)
    backends: list[int] = [get(scheduler, index) for index in range(count)]
    return next(b for b in backends if structs.Backend.from_address(b).device == device.pointer)
