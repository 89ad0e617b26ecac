"""The books of the KV cache: which tokens each sequence holds, and which cells they share.

A finished request's sequence stays as an idle slot, so that a later prompt can start from it. Idle
slots give way, least recently used first, when running requests need their cells.

Each request has a cache scope, which stands for its key and its `cache_salt`. Scopes compete for
room, but nothing depends on whether the tokens of one match those of another.
"""

from array import array
from collections.abc import Iterable

import numpy as np

from kubefit_server.engine.kv.slots import Match, Memory, Slot, in_scope, reusable

# Cutting a sequence scans the whole cache, so free more than one step needs.
_LEAST_TRIM = 128


class Cache:
    def __init__(self, size: int, sequences: int, memory: Memory) -> None:
        self.size = size
        self.free = size
        self._memory = memory
        self._idle = [Slot(sequence) for sequence in range(sequences)]  # the oldest first
        self._busy: list[Slot] = []
        # How many leading cells each two sequences have in common.
        self._shared = np.zeros((sequences, sequences), np.int64)
        self._repeated: int | None = 0  # cells that running requests have in common

    def match(self, tokens: "array[int]", scope: bytes) -> Match:
        """The best start for `tokens` among the slots of that scope."""
        best, longest, coming = None, 0, 0
        for slot in in_scope(self._idle + self._busy, scope):
            common = reusable(slot.tokens, tokens)
            length = min(common, slot.computed)
            coming = max(coming, common)
            if length > longest or 0 < length == longest == len(slot.tokens):
                best, longest = slot, length
        return Match(best, longest, coming)

    def has_room(self, count: int, match: Match) -> bool:
        """Whether a sequence of `count` tokens would fit beside the running ones."""
        if count - match.length <= self.free:
            return True
        pinned = 0
        if match.slot in self._busy:
            pinned = match.length
        elif match.slot and self._busy:
            shared = self._shared[match.slot.sequence, [slot.sequence for slot in self._busy]]
            pinned = min(match.length, int(shared.max()))
        return count - pinned <= self.size - self.pinned()

    def pinned(self) -> int:
        """Cells that running requests hold."""
        if self._repeated is None:
            busy = [slot.sequence for slot in self._busy]
            among = np.tril(self._shared[np.ix_(busy, busy)])
            self._repeated = int(among.max(axis=1, initial=0).sum())
        return sum([len(slot.tokens) for slot in self._busy]) - self._repeated

    def acquire(self, match: Match, tokens: "array[int]", scope: bytes) -> Slot:
        """A slot that holds the matched prefix of `tokens`."""
        source, length = match.slot, match.length
        slot = self._cheapest()
        if source in self._idle and len(source.tokens) <= length + 1:
            slot = source
        if slot is source:
            self.truncate(slot, length)
        else:
            self._shrink(slot, 0)
        self._occupy(slot, scope)
        if source and slot is not source:
            self._memory.share(source.sequence, slot.sequence, length)
            self._inherit(source, slot, length)
        slot.asked = len(tokens)
        return slot

    def reach(self, slot: Slot, end: int, waiting: Iterable["array[int]"]) -> int:
        """How far the next step may take a prompt, `end` at most, given its scope's next."""
        return end

    def release(self, slot: Slot) -> None:
        self._busy.remove(slot)
        self._idle.append(slot)
        self._repeated = None

    def extend(self, slot: Slot, tokens: "array[int]") -> None:
        slot.tokens += tokens
        self.free -= len(tokens)

    def make_room(self, count: int) -> bool:
        """Takes cells from the ends of idle slots until `count` are free, if it can."""
        for slot in self._idle:
            while self.free < count and slot.tokens:
                excess = max(count - self.free, _LEAST_TRIM)
                self._shrink(slot, max(0, len(slot.tokens) - excess))
            if self.free >= count:
                break
        return self.free >= count

    def _cheapest(self) -> Slot:
        """The idle slot to empty: an old one, with little in it that no other has."""
        shared = self._shared.max(axis=1).tolist()
        costs = [(len(s.tokens) - shared[s.sequence]) * n for n, s in enumerate(self._idle, 1)]
        return self._idle[costs.index(min(costs))]

    def _occupy(self, slot: Slot, scope: bytes) -> None:
        """Call it once the slot's last conversation has been parked, under its own scope."""
        slot.scope = scope
        self._idle.remove(slot)
        self._busy.append(slot)
        self._repeated = None

    def _inherit(self, source: Slot, slot: Slot, length: int) -> None:
        slot.tokens, slot.computed = source.tokens[:length], length
        shared = np.minimum(self._shared[source.sequence], length)
        shared[source.sequence] = length
        self._set_shared(slot, shared)

    def _shrink(self, slot: Slot, length: int) -> None:
        """Cuts an idle slot to `length`, or less."""
        self.truncate(slot, length)

    def truncate(self, slot: Slot, length: int) -> None:
        if length < len(slot.tokens):
            shared = self._shared[slot.sequence]
            self.free += len(slot.tokens) - max(length, int(shared.max()))
            self._set_shared(slot, np.minimum(shared, length))
            self._memory.truncate(slot.sequence, length)
            del slot.tokens[length:]
            slot.computed = length

    def _set_shared(self, slot: Slot, shared: "np.typing.NDArray[np.int64]") -> None:
        self._shared[slot.sequence, :] = self._shared[:, slot.sequence] = shared
