"""The books of the KV cache: which tokens each sequence holds, and which cells they share.

A finished request's sequence stays as an idle slot, so that a later prompt can start from it. Idle
slots give way, least recently used first, when running requests need their cells.
"""

from array import array
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

# Cutting a sequence scans the whole cache, so free more than one step needs.
_LEAST_TRIM = 128


class Memory(Protocol):
    """The cache itself."""

    shares_prefixes: bool

    def can_rewind(self, sequence: int, length: int) -> bool: ...
    def truncate(self, sequence: int, length: int) -> None: ...
    def share(self, source: int, target: int, length: int) -> None: ...


@dataclass(eq=False, slots=True)
class Slot:
    sequence: int
    tokens: "array[int]" = field(default_factory=lambda: array("i"))
    computed: int = 0
    """Less than `len(tokens)` while the step that computes the rest is being planned."""


class Match(NamedTuple):
    slot: Slot | None
    length: int
    coming: int
    """The length that will match once the step being planned has run."""


def common_prefix(a: "array[int]", b: "array[int]") -> int:
    length = min(len(a), len(b))
    if not length or a[0] != b[0]:
        return 0
    differs = np.frombuffer(a, np.int32, length) != np.frombuffer(b, np.int32, length)
    first = int(differs.argmax())
    return first if differs[first] else length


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

    def match(self, tokens: "array[int]") -> Match:
        """The best start for `tokens`. The last one is always left to compute, for its logits."""
        best, longest, coming = None, 0, 0
        shares = self._memory.shares_prefixes
        for slot in self._idle + self._busy if shares else self._idle:
            common = min(common_prefix(slot.tokens, tokens), len(tokens) - 1)
            length = min(common, slot.computed)
            if not shares and not self._worth_rewinding(slot, length):
                continue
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

    def acquire(self, match: Match) -> Slot:
        """A slot that holds the matched prefix."""
        source, length, _ = match
        slot = self._cheapest()
        if source in self._idle and (
            len(source.tokens) <= length + 1 or not self._memory.shares_prefixes
        ):
            slot = source
        self._idle.remove(slot)
        self._busy.append(slot)
        self._repeated = None
        self.truncate(slot, length if slot is source else 0)
        if source and slot is not source:
            self._memory.share(source.sequence, slot.sequence, length)
            slot.tokens, slot.computed = source.tokens[:length], length
            shared = np.minimum(self._shared[source.sequence], length)
            shared[source.sequence] = length
            self._set_shared(slot, shared)
        return slot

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
                length = max(0, len(slot.tokens) - max(count - self.free, _LEAST_TRIM))
                rewinds = self._memory.can_rewind(slot.sequence, length)
                self.truncate(slot, length if rewinds else 0)
            if self.free >= count:
                break
        return self.free >= count

    def _cheapest(self) -> Slot:
        """The idle slot to empty: an old one, with little in it that no other has."""
        shared = self._shared.max(axis=1).tolist()
        costs = [(len(s.tokens) - shared[s.sequence]) * n for n, s in enumerate(self._idle, 1)]
        return self._idle[costs.index(min(costs))]

    def _worth_rewinding(self, slot: Slot, length: int) -> bool:
        """Without sharing, starting from a slot costs it everything past `length`."""
        held = len(slot.tokens)
        return length == held or (
            2 * length > held and self._memory.can_rewind(slot.sequence, length)
        )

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
