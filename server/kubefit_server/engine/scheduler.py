"""The batching policy: which tokens of which requests go into the next step.

Requests are served in order of arrival. Each step gives every decoding request its next token and
fills the rest of the micro-batch with prompts. When the cache runs out, the newest request is
paused and goes back to the head of the queue, so the oldest always finishes.
"""

from array import array
from collections import OrderedDict
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from kubefit_server.engine.kv.prefix_cache import Cache
from kubefit_server.engine.kv.slots import Slot, common_prefix

# Waiting one step is worth it when this much more of a prompt will be cached by then.
_WORTH_WAITING = 32
# Cells left for each running answer to grow into, so that a request is not admitted only to be
# paused a step later.
_GROWTH = 32


@dataclass(eq=False, slots=True)
class Request:
    id: int
    tokens: "array[int]"
    """The prompt and the answer so far."""
    cache_scope: bytes = b""
    """It shares prefixes, and waits for them, only with requests of the same scope."""


@dataclass(slots=True)
class Chunk:
    request: Request
    sequence: int
    position: int
    tokens: "array[int]"
    outputs: int
    """0 partway through a prompt; else 1, and 1 more for each guessed token."""


class Step(NamedTuple):
    chunks: list[Chunk]
    admitted: list[tuple[Request, int]]
    """Each with the number of its tokens that were cached."""
    paused: list[Request]


class Batcher:
    def __init__(self, cache: Cache, concurrency: int, micro_batch: int) -> None:
        self.waiting: OrderedDict[Request, None] = OrderedDict()
        self.running: dict[Request, Slot] = {}
        self._cache = cache
        self._concurrency = concurrency
        self._micro_batch = micro_batch

    def add(self, request: Request) -> None:
        self.waiting[request] = None

    def remove(self, request: Request) -> None:
        if request in self.running:
            self._cache.release(self.running.pop(request))
        else:
            del self.waiting[request]

    def plan(self, limit: int | None = None) -> Step:
        """A step of at most `limit` tokens. It must be run before the next is planned."""
        step = Step([], [], [])
        budget = min(self._micro_batch, max(limit or self._micro_batch, len(self.running)))
        while not self._cache.make_room(min(budget, self._due())):
            step.paused.append(self._pause_newest())
        for others, request in zip(range(len(self.running) - 1, -1, -1), self.running, strict=True):
            budget -= self._schedule(request, budget - others, step)
        while budget and not step.paused and (admitted := self._admit(budget, step)):
            budget -= self._schedule(admitted, budget, step)
        for slot in self.running.values():
            slot.computed = len(slot.tokens)
        return step

    def guess(self, chunks: list[Chunk], chunk: Chunk, tokens: "array[int]") -> None:
        """Adds what it can of `tokens` to one of a step's chunks."""
        tokens = tokens[: self._micro_batch - sum(len(each.tokens) for each in chunks)]
        if not chunk.outputs or not self._cache.make_room(len(tokens)):
            return
        slot = self.running[chunk.request]
        self._cache.extend(slot, tokens)
        slot.computed = len(slot.tokens)
        chunk.tokens += tokens
        chunk.outputs += len(tokens)

    def retract(self, chunk: Chunk) -> None:
        """Takes the guesses that proved wrong out of the cache."""
        right = common_prefix(chunk.tokens, chunk.request.tokens[chunk.position : -1])
        self._cache.truncate(self.running[chunk.request], chunk.position + right)

    def _due(self) -> int:
        return sum(len(request.tokens) - slot.computed for request, slot in self.running.items())

    def _pause_newest(self) -> Request:
        request, slot = self.running.popitem()
        self._cache.release(slot)
        self.waiting[request] = None
        self.waiting.move_to_end(request, last=False)
        return request

    def _admit(self, budget: int, step: Step) -> Request | None:
        if not self.waiting or len(self.running) == self._concurrency:
            return None
        request = next(iter(self.waiting))
        match = self._cache.match(request.tokens, request.cache_scope)
        if match.coming >= match.length + _WORTH_WAITING:
            return None
        if not self._cache.has_room(len(request.tokens) + _GROWTH * len(self.running), match):
            return None
        del self.waiting[request]
        self.running[request] = self._cache.acquire(match, request.tokens, request.cache_scope)
        self._cache.make_room(min(budget, len(request.tokens) - match.length))
        step.admitted.append((request, match.length))
        return request

    def _schedule(self, request: Request, budget: int, step: Step) -> int:
        slot = self.running[request]
        start, end = slot.computed, slot.computed + budget
        if start < slot.asked:
            next_in_line = islice(self.waiting, self._concurrency)
            prompts = (each.tokens for each in next_in_line if each.cache_scope == slot.scope)
            end = self._cache.reach(slot, end, prompts)
        tokens = request.tokens[start:end]
        self._cache.extend(slot, tokens)
        outputs = int(len(slot.tokens) == len(request.tokens))
        step.chunks.append(Chunk(request, slot.sequence, start, tokens, outputs))
        return len(tokens)
