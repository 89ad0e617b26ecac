"""The books of an ordinary cache that parks in host memory the conversations that it gives up.

One that comes back shares what it can with those in the cache, and takes the rest from its copy.
"""

from array import array

from kubefit_server.engine.kv import starts
from kubefit_server.engine.kv.host_store import Shelf
from kubefit_server.engine.kv.prefix_cache import Cache
from kubefit_server.engine.kv.slots import Match, Memory, Slot, in_scope, reusable

_SHORTEST = 128  # tokens of its own; fewer are computed again within a step
# A copy holds up the request that wanted the cells. So each costs one credit and each use of one
# earns two, and with none left only one conversation in so many is parked.
_MOST_CREDIT, _EARNED, _SAMPLE = 64, 2, 8


class ParkingCache(Cache):
    def __init__(self, size: int, sequences: int, memory: Memory, *, shelf_bytes: int) -> None:
        super().__init__(size, sequences, memory)
        self._shelf = Shelf(shelf_bytes, memory, [])
        self._credit = _MOST_CREDIT
        self._considered: set[Slot] = set()  # one that is not parked is cut bit by bit

    def match(self, tokens: "array[int]", scope: bytes) -> Match:
        best = cached = super().match(tokens, scope)
        if len(self._idle) < 2:  # a copy passes through a sequence of its own
            return best
        for slot in in_scope(self._shelf.parked, scope):
            assert slot.parked
            start, needed = slot.parked.start, best.length + starts.parking_cost(slot)
            if (
                start <= cached.length
                and needed < min(len(tokens), len(slot.tokens))
                and tokens[needed] == slot.tokens[needed]  # rules out most, and cheaply
                and (common := reusable(slot.tokens, tokens)) > needed
                and super().has_room(cached.length + len(slot.tokens) - start, cached)
            ):
                best = Match(slot, common, cached.coming, cached=cached)
        return best

    def has_room(self, count: int, match: Match) -> bool:
        return super().has_room(count, match.cached or match)

    def acquire(self, match: Match, tokens: "array[int]", scope: bytes) -> Slot:
        if not (match.cached and match.slot):
            return super().acquire(match, tokens, scope)
        self._shelf.needed = [match.slot.parked]
        slot = super().acquire(match.cached, tokens, scope)
        self._unpark(match.slot, slot, match.length)
        self._shelf.needed = []
        return slot

    def release(self, slot: Slot) -> None:
        super().release(slot)
        self._considered.discard(slot)

    def _unpark(self, source: Slot, slot: Slot, length: int) -> None:
        assert source.parked
        self._credit = min(max(self._credit, 0) + _EARNED, _MOST_CREDIT)
        self.make_room(len(source.tokens) - source.parked.start)
        self._shrink(spare := self._cheapest(), 0)
        self._memory.restore(spare.sequence, source.parked.state, whole=True)
        self._memory.share(spare.sequence, slot.sequence, length, slot.computed)
        self._memory.truncate(spare.sequence, 0)
        self.extend(slot, source.tokens[slot.computed : length])
        slot.computed = length
        self._shelf.taken(source, for_good=starts.follows(source, length))

    def _shrink(self, slot: Slot, length: int) -> None:
        self.truncate(slot, 0 if self._park(slot) else length)

    def _park(self, slot: Slot) -> bool:
        """If it says yes, the slot is fit only to be emptied."""
        length, shared = len(slot.tokens), int(self._shared[slot.sequence].max())
        if slot in self._considered or length - shared < _SHORTEST or starts.follows(slot, shared):
            return False
        self._considered.add(slot)
        if self._shelf.has(slot.tokens[: length - _SHORTEST + 1], shared, slot.scope):
            return False
        self._credit -= 1
        if self._credit < 0 and self._credit % _SAMPLE:
            return False
        # A copy that leaves out a shared prefix is of use only while the cache has that prefix.
        return self._shelf.park(slot, start=shared if 4 * shared > length else 0)
