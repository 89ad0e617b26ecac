"""The host memory that the plan sets aside for checkpoints and offloaded conversations.

When it is full, the least recently used state is dropped. Two kinds of checkpoint are valued above
the rest: each slot's last one, and any that several slots have in common. They are dropped last,
and never to make room for an offloaded conversation.
"""

import itertools
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from kubefit_core.llama.memory import KvMemory
from kubefit_server.engine.kv.slots import SavedState, Slot, with_key
from kubefit_server.engine.segments import CacheKey

# Every prompt is compared with each of these, however little memory they take.
_MOST_OFFLOADED = 64
_MOST_CHECKPOINTS_A_SLOT = 16


def _peak_bytes(states: set[SavedState]) -> int:
    """Only one state is being copied at any time."""
    return sum(each.size for each in states) + max(each.copy_bytes for each in states)


class HostStore:
    def __init__(self, size: int, memory: KvMemory, slots: list[Slot]) -> None:
        """`slots` are those of the cache whose checkpoints it is to hold."""
        self.size = size
        self.offloaded: list[Slot] = []
        """Each is a copy of a slot's record, made as the slot was offloaded."""
        self._memory = memory
        self._slots = slots
        self._protected: set[SavedState] = set()
        self._uses = itertools.count(1)

    @contextmanager
    def protecting(self, *states: SavedState | None) -> Iterator[None]:
        """Keeps states that are about to be restored from being dropped to make room."""
        self._protected = set(filter(None, states))
        yield
        self._protected = set()

    def checkpoint(self, slot: Slot) -> None:
        """Saves the slot's present state, if there is room."""
        if len(slot.checkpoints) == _MOST_CHECKPOINTS_A_SLOT:
            slot.checkpoints.remove(min(slot.checkpoints[1:], key=lambda each: each.last_used))
        if saved := self._save(slot, whole=False):
            slot.checkpoints.append(saved)

    def offload(self, slot: Slot, start: int = 0) -> bool:
        """Copies the slot from `start` on, if there is room. It loses the cells before `start`."""
        saved = self._save(slot, whole=True, start=start)
        if not saved:
            return False
        self.mark_used(*slot.checkpoints[-1:])
        self.offloaded.append(
            replace(slot, tokens=slot.tokens[:], checkpoints=slot.checkpoints[:], offloaded=saved)
        )
        if len(self.offloaded) > _MOST_OFFLOADED:
            oldest = next(each for each in self.offloaded if each.offloaded not in self._protected)
            self.offloaded.remove(oldest)
        return True

    def has(self, tokens: "array[int]", start: int, cache_key: CacheKey) -> bool:
        """Whether an offloaded conversation begins with `tokens` and has the cells from `start`."""
        return any(
            each.offloaded
            and each.offloaded.start <= start
            and each.tokens[: len(tokens)] == tokens
            for each in with_key(self.offloaded, cache_key)
        )

    def restored(self, slot: Slot, *, keep: bool) -> None:
        """Notes that an offloaded conversation is back in the cache."""
        self.mark_used(slot.offloaded)
        if not keep and slot.offloaded:
            # It is freed at once, since others may be offloaded while the caller still holds it.
            self._drop(slot.offloaded)
            slot.checkpoints = []

    def mark_used(self, *states: SavedState | None) -> None:
        for state in filter(None, states):
            state.last_used = next(self._uses)

    def shared_length(self, slot: Slot) -> int:
        """Returns the length of its longest checkpoint that another slot in the cache has too."""
        shared = self._shared_checkpoints()
        return max((each.length for each in slot.checkpoints if each in shared), default=0)

    def _shared_checkpoints(self) -> set[SavedState]:
        holders = Counter(each for slot in self._slots for each in slot.checkpoints)
        return {each for each, count in holders.items() if count > 1}

    def _contents(self) -> set[SavedState]:
        slots = self._slots + self.offloaded
        return {each for slot in slots for each in (*slot.checkpoints, slot.offloaded) if each}

    def _save(self, slot: Slot, *, whole: bool, start: int = 0) -> SavedState | None:
        sizes = self._memory.saved_bytes(slot.seq_id, slot.computed, whole=whole, skipped=start)
        new = SavedState(slot.computed, None, *sizes, next(self._uses), start)
        valued = self._shared_checkpoints()
        valued.update(each.checkpoints[-1] for each in self._slots if each.checkpoints)
        kept = {new, *self._protected, *(valued if whole else ())}
        if _peak_bytes(kept) > self.size:
            return None
        while _peak_bytes(self._contents() | kept) > self.size:
            self._drop(min(self._contents() - kept, key=lambda s: (s in valued, s.last_used)))
        new.data = self._memory.save(slot.seq_id, whole=whole, start=slot.positions.of(start))
        return new

    def _drop(self, state: SavedState) -> None:
        state.data = None
        self.offloaded = [slot for slot in self.offloaded if slot.offloaded is not state]
        for slot in self._slots + self.offloaded:
            if state in slot.checkpoints:
                slot.checkpoints.remove(state)
