"""Runs tokens through a draft's context, and reads the target's hidden states for a head.

Every token goes in with a row of hidden state. A draft model reads none, so its rows are empty, and
callers need not tell the kinds apart. A batch has outputs for all of its tokens or for none, since
llama.cpp would return the wrong rows from a head otherwise.
"""

import ctypes
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from kubefit_core.errors import KubefitError
from kubefit_core.llama import library
from kubefit_core.llama.candidates import CandidatePicker, Candidates
from kubefit_core.llama.draft import LoadedDraft
from kubefit_core.llama.memory import KvMemory
from kubefit_core.llama.vocabulary import Vocabulary

States = NDArray[np.float32]
"""Hidden states, a row for each token."""

_FLOATS = ctypes.POINTER(ctypes.c_float)


class DraftToken(NamedTuple):
    seq_id: int
    position: int
    token: int


class DraftRunner:
    def __init__(self, draft: LoadedDraft) -> None:
        target = draft.target.model
        self.memory = KvMemory(draft)
        self.batch_size: int = llama_cpp.llama_n_batch(draft.context)
        """The most tokens, or rows of states, that one call may take."""
        self.width: int = llama_cpp.llama_model_n_embd_out(draft.model)
        self._target_width: int = llama_cpp.llama_model_n_embd_out(target)
        self._target_layers = draft.target_layers
        self.state_width = self._target_width * len(self._target_layers)
        """The length of a row of `target_states`. It is 0 for a draft model."""
        # Two models with one tokenizer may pad it to different sizes.
        self.vocabulary_size = min(Vocabulary(draft.model).size, Vocabulary(target).size)
        trained = target if self.state_width else draft.model
        self.trained_context: int = llama_cpp.llama_model_n_ctx_train(trained)
        """A model with learnt positions aborts beyond this. A head follows its target's."""
        self._draft = draft
        self._batch = llama_cpp.llama_batch_ext_init(draft.context)
        self._picker: CandidatePicker | None = None
        if draft.devices:
            size = Vocabulary(draft.model).size
            self._picker = CandidatePicker(draft.context, draft.devices[-1], size)

    def target_states(self, count: int) -> States:
        """Copies what the draft reads of the target's last batch, which had `count` tokens."""
        target, parts = self._draft.target, [np.empty((count, 0), np.float32)]
        for layer in self._target_layers:
            if layer < llama_cpp.llama_model_n_layer(target.model):
                rows = llama_cpp.llama_get_embeddings_layer_inp(target.context, layer)
            else:
                rows = llama_cpp.llama_get_embeddings_nextn(target.context)
            parts.append(_view(rows, count, self._target_width))
        return np.hstack(parts)

    def encode(self, states: States) -> States:
        """Turns rows of `target_states` into the rows that go in with tokens."""
        if self._draft.kind != "eagle3":
            return states
        llama_cpp.llama_batch_ext_clear(self._batch)
        # The encoder ignores positions, but llama.cpp checks them against the cache.
        memory = llama_cpp.llama_get_memory(self._draft.context)
        first = llama_cpp.llama_memory_seq_pos_max(memory, 0) + 1
        for index, row in enumerate(states):
            llama_cpp.llama_batch_ext_add_embd(self._batch, 0, _embedding(row))
            llama_cpp.llama_batch_ext_set_pos(self._batch, index, ctypes.c_int32(first + index))
        self._process(llama_cpp.LLAMA_PROCESS_TYPE_ENCODE)
        return self._own_states(len(states))

    def prefill(self, tokens: Sequence[DraftToken], states: States) -> None:
        self._fill_batch(tokens, states, outputs=False)
        self._process(llama_cpp.LLAMA_PROCESS_TYPE_DECODE)

    def predict(self, tokens: Sequence[DraftToken], states: States) -> tuple[list[int], States]:
        """Returns the likeliest token to follow each, and the rows to go in with those."""
        self._fill_batch(tokens, states, outputs=True)
        with self._picker.picking(len(tokens)) if self._picker else nullcontext():
            self._process(llama_cpp.LLAMA_PROCESS_TYPE_DECODE)
        candidates = self._picker.collect() if self._picker else None
        # Any valid token will do for a draft, so these candidates need no check in the warm-up.
        likeliest = [
            self._likeliest(index, candidates) % self.vocabulary_size
            for index in range(len(tokens))
        ]
        return likeliest, self._own_states(len(tokens)) if self.state_width else states

    def _likeliest(self, index: int, candidates: Candidates | None) -> int:
        if candidates and candidates.floors[index] < np.inf:
            return int(candidates.tokens[index, candidates.logits[index].argmax()])
        row = llama_cpp.llama_get_logits_ith(self._draft.context, index)
        if self._picker:
            self._picker.fetch(ctypes.addressof(row.contents))
        return int(_view(row, 1, self.vocabulary_size).argmax())

    def _fill_batch(self, tokens: Sequence[DraftToken], states: States, *, outputs: bool) -> None:
        batch = self._batch
        llama_cpp.llama_batch_ext_clear(batch)
        for index, (seq_id, position, token) in enumerate(tokens):
            llama_cpp.llama_batch_ext_add_token(batch, seq_id, min(token, self.vocabulary_size - 1))
            llama_cpp.llama_batch_ext_set_pos(batch, index, ctypes.c_int32(position))
            llama_cpp.llama_batch_ext_set_output_logits(batch, index, outputs)
            if self._draft.kind == "mtp":
                llama_cpp.llama_batch_ext_set_embd_state(batch, index, _embedding(states[index]))
            elif self._draft.kind == "eagle3":
                llama_cpp.llama_batch_ext_set_embd_token(batch, index, _embedding(states[index]))

    def _process(self, kind: int) -> None:
        if code := llama_cpp.llama_process(self._draft.context, kind, self._batch):
            cause = "; ".join([f"code {code}", *library.errors[-3:]])
            raise KubefitError(f"llama.cpp failed to run a batch of the draft: {cause}")
        llama_cpp.llama_synchronize(self._draft.context)

    def _own_states(self, count: int) -> States:
        rows = llama_cpp.llama_get_embeddings_nextn(self._draft.context)
        return _view(rows, count, self.width).copy()


def _view(pointer: Any, rows: int, width: int) -> States:
    floats = (ctypes.c_float * (rows * width)).from_address(ctypes.addressof(pointer.contents))
    return np.frombuffer(memoryview(floats), np.float32).reshape(rows, width)


def _embedding(row: States) -> Any:
    """llama.cpp copies the row as it is added to a batch."""
    return llama_cpp.llama_embd(ctypes.cast(row.ctypes.data, _FLOATS), 1, len(row))
