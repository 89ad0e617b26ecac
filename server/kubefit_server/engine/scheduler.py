"""The batching policy: which tokens of which sequences go into the next step.

Sequences are served in order of arrival. A sequence is first *prefilled*, which computes its prompt
in as many chunks as that takes, and then *decoded*, one token a step. Each step gives every
decoding sequence its next token and fills the rest of the micro-batch with prefill, so a long
prompt does not stop the others.

When the cache runs out, the newest running sequence is *preempted*: it gives up its slot and goes
back to the head of the queue. So the oldest always finishes.
"""

from array import array
from collections import OrderedDict
from dataclasses import dataclass, field
from itertools import islice

from kubefit_server.engine.kv.prefix_cache import PrefixCache
from kubefit_server.engine.kv.slots import Slot, common_prefix
from kubefit_server.engine.sequence import Sequence

# A sequence waits a step to be admitted if this many more of its tokens will be cached by then.
_WORTH_WAITING_FOR = 32
# Admission leaves this many cells for each running sequence to grow into, so that a sequence is
# not admitted only to be preempted a step later.
_GROWTH_CELLS = 32


@dataclass(slots=True)
class Chunk:
    """The consecutive tokens of one sequence that a step computes."""

    sequence: Sequence
    seq_id: int
    start: int
    """The number of the sequence's cells that come before it."""
    tokens: "array[int]"
    outputs: int
    """How many of its last tokens need logits: none within a prompt, else one and one a draft."""


@dataclass(slots=True)
class Step:
    chunks: list[Chunk] = field(default_factory=list)
    admitted: dict[Sequence, int] = field(default_factory=dict)
    """For each sequence that begins to run, how many of its tokens were found in the cache."""
    preempted: list[Sequence] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum([len(chunk.tokens) for chunk in self.chunks])


class Scheduler:
    def __init__(self, cache: PrefixCache, concurrency: int, micro_batch: int) -> None:
        self.waiting: OrderedDict[Sequence, None] = OrderedDict()
        self.running: dict[Sequence, Slot] = {}
        self._cache = cache
        self._concurrency = concurrency
        self._micro_batch = micro_batch

    def add(self, sequence: Sequence) -> None:
        self.waiting[sequence] = None

    def remove(self, sequence: Sequence) -> None:
        if sequence in self.running:
            self._cache.release(self.running.pop(sequence))
        else:
            del self.waiting[sequence]

    def schedule(self, limit: int | None = None) -> Step:
        """Composes a step of at most `limit` tokens. It must run before the next is scheduled."""
        step = Step()
        budget = min(self._micro_batch, max(limit or self._micro_batch, len(self.running)))
        while not self._cache.make_room(min(budget, self._uncomputed_tokens())):
            step.preempted.append(self._preempt_newest())
        for number, sequence in enumerate(self.running, 1):
            one_each_for_the_rest = len(self.running) - number
            budget -= self._add_chunk(step, sequence, budget - one_each_for_the_rest)
        while budget and not step.preempted and (admitted := self._admit(step, budget)):
            budget -= self._add_chunk(step, admitted, budget)
        for slot in self.running.values():
            slot.computed = len(slot.tokens)
        return step

    def add_draft(self, step: Step, chunk: Chunk, draft: "array[int]") -> None:
        """Appends to one of the step's chunks as much of `draft` as there is room for."""
        draft = draft[: self._micro_batch - step.size]
        if not chunk.outputs or not self._cache.make_room(len(draft)):
            return
        slot = self.running[chunk.sequence]
        self._cache.extend(slot, draft)
        slot.computed = len(slot.tokens)
        chunk.tokens += draft
        chunk.outputs += len(draft)

    def drop_rejected_draft(self, chunk: Chunk) -> None:
        """Takes out of the cache the drafted tokens that sampling did not agree with."""
        accepted = common_prefix(chunk.tokens, chunk.sequence.tokens[chunk.start : -1])
        self._cache.truncate(self.running[chunk.sequence], chunk.start + accepted)

    def _uncomputed_tokens(self) -> int:
        return sum([len(each.tokens) - slot.computed for each, slot in self.running.items()])

    def _preempt_newest(self) -> Sequence:
        sequence, slot = self.running.popitem()
        self._cache.release(slot)
        self.waiting[sequence] = None
        self.waiting.move_to_end(sequence, last=False)
        return sequence

    def _admit(self, step: Step, budget: int) -> Sequence | None:
        """Gives a slot to the sequence at the head of the queue, unless it has to wait."""
        if not self.waiting or len(self.running) == self._concurrency:
            return None
        sequence = next(iter(self.waiting))
        match = self._cache.match(sequence)
        if match.upcoming >= match.length + _WORTH_WAITING_FOR:
            return None
        cells = len(sequence.tokens) + _GROWTH_CELLS * len(self.running)
        if not self._cache.has_room(cells, match):
            return None
        del self.waiting[sequence]
        self.running[sequence] = self._cache.acquire(sequence, match)
        self._cache.make_room(min(budget, len(sequence.tokens) - match.length))
        step.admitted[sequence] = match.length
        return sequence

    def _add_chunk(self, step: Step, sequence: Sequence, budget: int) -> int:
        """Adds up to `budget` of the sequence's uncomputed tokens, and returns how many."""
        slot = self.running[sequence]
        start, end = slot.computed, slot.computed + budget
        if start < slot.prompt_length:
            end = self._cache.prefill_end(slot, end, islice(self.waiting, self._concurrency))
        tokens = sequence.tokens[start:end]
        self._cache.extend(slot, tokens)
        outputs = 1 if len(slot.tokens) == len(sequence.tokens) else 0
        step.chunks.append(Chunk(sequence, slot.seq_id, start, tokens, outputs))
        return len(tokens)
