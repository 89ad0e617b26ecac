"""The books of a cache whose sequences cannot be cut back to just any length.

With a sliding window or a recurrent state, a prompt can start only from a slot's end, from a
checkpoint, or from within a window that is still there. A checkpoint holds that part of the state
alone: the cells of the layers that attend to everything stay in the cache, and are shared.

Each sequence costs such a model memory, so there are few. A conversation that loses its own is
parked whole in host memory.
"""

from array import array
from collections.abc import Callable, Iterable

from kubefit_server.engine.kv import checkpoints, starts
from kubefit_server.engine.kv.checkpoints import Mark
from kubefit_server.engine.kv.host_store import Shelf
from kubefit_server.engine.kv.prefix_cache import Cache
from kubefit_server.engine.kv.slots import Match, Memory, Saved, Slot, in_scope, reusable

# After this many prompts with no next turn among them, only one in so many is kept for its own.
_PATIENCE, _SAMPLE = 64, 8


class StatefulCache(Cache):
    def __init__(
        self,
        size: int,
        sequences: int,
        memory: Memory,
        *,
        micro_batch: int,
        shelf_bytes: int,
        is_control: Callable[[int], bool],
    ) -> None:
        super().__init__(size, sequences, memory)
        self._shelf = Shelf(shelf_bytes, memory, self._idle[:])
        self._is_control = is_control
        # Windows are never shared, and llama.cpp gives them no more cells than the cache has.
        # Where that is too few for one each, every sequence is charged for all of its tokens.
        self._shares = not memory.window or memory.window * sequences + micro_batch <= size
        self._prompts: dict[Slot, tuple[array[int], list[Mark]]] = {}  # of running requests
        self._first_turns = 0
        self._tail = 1  # the most of a prompt's end that a next turn has not repeated

    def match(self, tokens: "array[int]", scope: bytes) -> Match:
        room, found = self.size - self.pinned(), [(0, Match(None, 0, 0))]
        for slot in self._slots_of(scope):
            if not slot.parked or len(slot.tokens) <= room:
                found += starts.starts(slot, tokens, self._memory, busy=slot in self._busy)
        best = max(found, key=lambda start: (start[0], start[1].follows))[1]
        running = in_scope(self._prompts, scope)
        commons = [(slot, reusable(self._prompts[slot][0], tokens)) for slot in running]
        coming = [common for slot, common in commons if slot.computed < common < slot.asked]
        return best._replace(coming=max(coming, default=0))

    def has_room(self, count: int, match: Match) -> bool:
        shares = self._shares and match.slot and not match.slot.parked
        return super().has_room(count, match if shares else Match(None, 0, 0))

    def acquire(self, match: Match, tokens: "array[int]", scope: bytes) -> Slot:
        source, length, _, checkpoint, follows, _ = match
        wanted = self._marks(tokens, scope)
        self._shelf.needed = [checkpoint, source.parked if source else None]
        forks = checkpoint and not follows and (self._shares or length <= self.free)
        slot = source if source in self._idle and not forks else self._cheapest()
        if not (slot is source and follows):
            self._park(slot)
        self._occupy(slot, scope)
        if slot is not source:
            self.truncate(slot, 0)
        if not source or source is slot:
            self._rewind(slot, length, checkpoint)
        elif source.parked:
            self._unpark(source, slot, follows)
            self._rewind(slot, length, checkpoint)
        else:
            assert checkpoint
            self._fork(source, slot, checkpoint)
        if not follows:
            self._shelf.touch(*self._shelf.needed)
        self._shelf.needed = []
        slot.asked = len(tokens)
        if self._shelf.size:
            self._prompts[slot] = tokens, wanted
        return slot

    def release(self, slot: Slot) -> None:
        super().release(slot)
        self._prompts.pop(slot, None)

    def reach(self, slot: Slot, end: int, waiting: Iterable["array[int]"]) -> int:
        if slot not in self._prompts:
            return end
        prompt, wanted = self._prompts[slot]
        wanted = sorted(wanted + [Mark(reusable(prompt, other)) for other in waiting])
        for position, least_gain in wanted:
            last = slot.checkpoints[-1].length if slot.checkpoints else 0
            if slot.computed <= position < min(end, slot.asked) and position >= last + least_gain:
                if position > slot.computed:
                    return position
                self._shelf.checkpoint(slot)
        return end

    def truncate(self, slot: Slot, length: int) -> None:
        super().truncate(slot, length)
        slot.checkpoints = [each for each in slot.checkpoints if each.length <= length]

    def _slots_of(self, scope: bytes) -> list[Slot]:
        return in_scope(self._idle + self._busy + self._shelf.parked, scope)

    def _marks(self, tokens: "array[int]", scope: bytes) -> list[Mark]:
        """Where it leaves the nearest other conversation, since a third may well do so too."""
        slots = self._slots_of(scope)
        commons = [(slot, reusable(slot.tokens, tokens)) for slot in slots]
        branches = [common for slot, common in commons if not starts.follows(slot, common)]
        self._first_turns = self._first_turns + 1 if len(branches) == len(slots) else 0
        for slot, common in commons:
            if common < len(slot.tokens) and starts.follows(slot, common):
                self._tail = max(self._tail, slot.asked - common)
        wanted = [Mark(max(branches, default=0))]
        if self._expects_turns:
            wanted += checkpoints.in_prompt(
                tokens, self._tail, self._memory.window, self._is_control
            )
        return wanted

    @property
    def _expects_turns(self) -> bool:
        return self._first_turns < _PATIENCE or not self._first_turns % _SAMPLE

    def _shrink(self, slot: Slot, length: int) -> None:
        if self._park(slot):
            self.truncate(slot, 0)
        elif self._memory.can_rewind(slot.sequence, length):
            self.truncate(slot, length)
        else:
            checkpoint = starts.last_checkpoint(slot, length)
            self._rewind(slot, checkpoint.length if checkpoint else 0, checkpoint)

    def _rewind(self, slot: Slot, length: int, checkpoint: Saved | None) -> None:
        if checkpoint:
            self._memory.restore(slot.sequence, checkpoint.state, whole=False)
        self.truncate(slot, length)

    def _fork(self, source: Slot, slot: Slot, checkpoint: Saved) -> None:
        length = checkpoint.length
        if self._shares:
            self._inherit(source, slot, length)
        else:
            self.make_room(length)
            self.extend(slot, source.tokens[:length])
        self._memory.fork(source.sequence, slot.sequence, length, checkpoint.state)
        slot.computed = length
        slot.checkpoints = [each for each in source.checkpoints if each.length <= length]

    def _park(self, slot: Slot) -> bool:
        own = len(slot.tokens) - self._shelf.common(slot)
        return self._expects_turns and own > starts.parking_cost(slot) and self._shelf.park(slot)

    def _unpark(self, source: Slot, slot: Slot, follows: bool) -> None:
        assert source.parked
        self.make_room(len(source.tokens))
        self._memory.restore(slot.sequence, source.parked.state, whole=True)
        self.extend(slot, source.tokens)
        slot.computed, slot.checkpoints = source.computed, source.checkpoints[:]
        self._shelf.taken(source, for_good=follows)
