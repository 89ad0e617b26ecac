"""The host memory that the plan sets aside for checkpoints and parked conversations.

The least recently used give way first. Each slot's last checkpoint, and those that slots have in
common, give way only after all the rest, and never to a conversation that is being parked.
"""

import itertools
from array import array
from collections import Counter
from dataclasses import replace

from kubefit_server.engine.kv.slots import Memory, Saved, Slot, in_scope

# Every prompt is compared with each of these, however little memory they take.
_MOST_PARKED = 64
_MOST_CHECKPOINTS = 16  # of one slot


def _bytes(contents: set[Saved]) -> int:
    """One is copied at a time."""
    return sum(each.size for each in contents) + max(each.copying for each in contents)


class Shelf:
    def __init__(self, size: int, memory: Memory, slots: list[Slot]) -> None:
        self.size = size
        self.parked: list[Slot] = []
        self.needed: list[Saved | None] = []
        """About to be restored, so not to be dropped."""
        self._memory = memory
        self._slots = slots
        self._clock = itertools.count(1)

    def checkpoint(self, slot: Slot) -> None:
        """Saves the slot's present state, if there is room."""
        if len(slot.checkpoints) == _MOST_CHECKPOINTS:
            slot.checkpoints.remove(min(slot.checkpoints[1:], key=lambda each: each.used))
        if saved := self._save(slot, whole=False):
            slot.checkpoints.append(saved)

    def park(self, slot: Slot, start: int = 0) -> bool:
        """Copies the slot from `start` on, if there is room. It loses the tokens before that."""
        if not (saved := self._save(slot, whole=True, start=start)):
            return False
        self.touch(*slot.checkpoints[-1:])
        copy = replace(slot, tokens=slot.tokens[:], checkpoints=slot.checkpoints[:], parked=saved)
        self.parked.append(copy)
        if len(self.parked) > _MOST_PARKED:
            self.parked.remove(next(each for each in self.parked if each.parked not in self.needed))
        return True

    def has(self, tokens: "array[int]", start: int, scope: bytes) -> bool:
        """Whether the scope has parked one that begins with `tokens` and holds from `start` on."""
        return any(
            each.parked and each.parked.start <= start and each.tokens[: len(tokens)] == tokens
            for each in in_scope(self.parked, scope)
        )

    def taken(self, slot: Slot, *, for_good: bool) -> None:
        """A parked conversation has been restored."""
        self.touch(slot.parked)
        if for_good and slot.parked:
            # At once, since others may be parked while the caller still has the slot in hand.
            self._drop(slot.parked)
            slot.checkpoints = []

    def touch(self, *saved: Saved | None) -> None:
        for each in filter(None, saved):
            each.used = next(self._clock)

    def common(self, slot: Slot) -> int:
        """The length of its longest checkpoint that another slot in the cache has too."""
        holders = self._holders()
        return max((each.length for each in slot.checkpoints if holders[each] > 1), default=0)

    def _holders(self) -> Counter[Saved]:
        return Counter(each for slot in self._slots for each in slot.checkpoints)

    def _contents(self) -> set[Saved]:
        slots = self._slots + self.parked
        return {each for slot in slots for each in (*slot.checkpoints, slot.parked) if each}

    def _save(self, slot: Slot, *, whole: bool, start: int = 0) -> Saved | None:
        sizes = self._memory.saved_bytes(slot.sequence, slot.computed, whole=whole, start=start)
        new = Saved(slot.computed, None, *sizes, next(self._clock), start)
        valued = {each for each, count in self._holders().items() if count > 1}
        valued.update(each.checkpoints[-1] for each in self._slots if each.checkpoints)
        kept = {new, *filter(None, self.needed), *(valued if whole else ())}
        if _bytes(kept) > self.size:
            return None
        while _bytes(self._contents() | kept) > self.size:
            self._drop(min(self._contents() - kept, key=lambda each: (each in valued, each.used)))
        new.state = self._memory.save(slot.sequence, whole=whole, start=start)
        return new

    def _drop(self, saved: Saved) -> None:
        saved.state = None
        self.parked = [slot for slot in self.parked if slot.parked is not saved]
        for slot in self._slots + self.parked:
            if saved in slot.checkpoints:
                slot.checkpoints.remove(saved)
