"""The batcher on a stand-in for llama.cpp's cache, which keeps real books of its cells."""

import itertools
import weakref
from array import array

from kubefit_server.engine.kv.offload import ParkingCache
from kubefit_server.engine.kv.prefix_cache import Cache
from kubefit_server.engine.kv.stateful import StatefulCache
from kubefit_server.engine.scheduler import Batcher, Request

WINDOW = 24
STATE_BYTES = 100
CONTROL = 99


class Cells:
    window = 0

    def __init__(self, sequences, shelf_bytes):
        self.held = [[] for _ in range(sequences)]
        self.shelf_bytes, self.saved, self.saves = shelf_bytes, weakref.WeakSet(), 0
        self.peak = 0
        self._numbers = itertools.count()

    def truncate(self, sequence, length):
        del self.held[sequence][length:]

    def share(self, source, target, length, start=0):
        cells = self.held[source][start:length]
        assert len(self.held[target]) == start and len(cells) == length - start and all(cells)
        self.held[target] += cells

    def saved_bytes(self, sequence, length, *, whole, start=0):
        assert length == len(self.held[sequence])
        return STATE_BYTES + whole * (length - start), 0

    def save(self, sequence, *, whole, start=0):
        tokens = self.tokens(sequence)
        size, _ = self.saved_bytes(sequence, len(tokens), whole=whole, start=start)
        self.held[sequence][:start] = [None] * start
        self.saved.add(state := State(tokens, whole, size, start))
        self.saves += 1
        assert sum(each.size for each in self.saved) <= self.shelf_bytes
        return state

    def restore(self, sequence, state, *, whole):
        assert state.whole == whole
        if whole:
            self.held[sequence] = [None] * state.start + self.new(state.tokens[state.start :])
            self.peak = max(self.peak, self.used())

    def compute(self, chunk):
        assert len(self.held[chunk.sequence]) == chunk.position
        self.held[chunk.sequence] += self.new(chunk.tokens)

    def new(self, tokens):
        return [(next(self._numbers), token) for token in tokens]

    def tokens(self, sequence):
        return [token for _, token in self.held[sequence]]

    def used(self, sequences=None):
        held = (self.held[n] for n in sequences or range(len(self.held)))
        return len(set().union(*held) - {None})


class State:
    def __init__(self, tokens, whole, size, start):
        self.tokens, self.whole, self.size, self.start = tokens, whole, size, start


class StatefulCells(Cells):
    """Each sequence also has a state, which is of the tokens `seen` and can go `slack` back."""

    def __init__(self, sequences, window, shelf_bytes):
        super().__init__(sequences, shelf_bytes)
        self.window = window
        self.seen, self.slack = [[] for _ in range(sequences)], [0] * sequences

    def can_rewind(self, sequence, length):
        return length >= len(self.seen[sequence]) - self.slack[sequence]

    def truncate(self, sequence, length):
        assert not length or self.can_rewind(sequence, length)
        self.slack[sequence] = 0
        del self.seen[sequence][length:]
        super().truncate(sequence, length)

    def compute(self, chunk):
        assert self.seen[chunk.sequence] == self.tokens(chunk.sequence)
        super().compute(chunk)
        self.seen[chunk.sequence] += chunk.tokens
        self.slack[chunk.sequence] = len(chunk.tokens) if self.window else 0

    def fork(self, source, target, length, state):
        self.share(source, target, length)
        self.restore(target, state, whole=False)

    def save(self, sequence, *, whole, start):
        assert not start and self.seen[sequence] == self.tokens(sequence)
        return super().save(sequence, whole=whole)

    def restore(self, sequence, state, *, whole):
        self.seen[sequence], self.slack[sequence] = state.tokens[:], 0
        super().restore(sequence, state, whole=whole)


class Engine:
    def __init__(
        self,
        kind="dense",
        size=1000,
        concurrency=4,
        spare=4,
        micro_batch=64,
        shelf=10**5,
        guesses=(),
    ):
        self.guesses = () if kind == "recurrent" else guesses
        if kind == "dense":
            self.cells = Cells(concurrency + spare, 0)
            self.cache = Cache(size, concurrency + spare, self.cells)
        elif kind == "parking":
            self.cells = Cells(concurrency + spare, shelf)
            self.cache = ParkingCache(size, concurrency + spare, self.cells, shelf_bytes=shelf)
        else:
            self.cells = StatefulCells(concurrency, WINDOW * (kind == "window"), shelf)
            fields = {
                "micro_batch": micro_batch,
                "shelf_bytes": shelf,
                "is_control": CONTROL.__eq__,
            }
            self.cache = StatefulCache(size, concurrency, self.cells, **fields)
        self.batcher = Batcher(self.cache, concurrency, micro_batch)
        self.micro_batch = micro_batch
        self.goals, self.finished, self.started = {}, [], []
        self.computed = self.pauses = 0

    def add(self, prompt, answer=1, scope=b""):
        request = Request(len(self.goals), array("i", prompt), scope)
        self.goals[request] = len(prompt) + answer
        self.batcher.add(request)
        return request

    def step(self, limit=None):
        step = self.batcher.plan(limit)
        if self.guesses:
            for chunk in step.chunks:
                self.batcher.guess(step.chunks, chunk, array("i", self.guesses))
        assert 0 < sum(len(chunk.tokens) for chunk in step.chunks) <= self.micro_batch
        self.pauses += len(step.paused)
        self.started += [r.id for r, _ in step.admitted if r.id not in self.started]
        for chunk in step.chunks:
            self.cells.compute(chunk)
            self.computed += len(chunk.tokens)
        self.audit(step)
        for chunk in step.chunks:
            self.sample(chunk)
        return step

    def audit(self, step):
        cache, cells = self.cache, self.cells
        used, pinned = cells.used(), cells.used([chunk.sequence for chunk in step.chunks])
        if cells.window and cells.window * len(cells.held) + self.micro_batch > cache.size:
            used = sum(map(len, cells.held))  # else their windows might not fit
            pinned = sum(len(cells.held[chunk.sequence]) for chunk in step.chunks)
        assert cache.size - cache.free == used <= cache.size
        assert cells.peak <= cache.size
        assert cache.pinned() == pinned

    def sample(self, chunk):
        request = chunk.request
        for guesses_left in range(chunk.outputs - 1, -1, -1):
            held = self.cells.tokens(chunk.sequence)
            assert held[: len(held) - guesses_left] == list(request.tokens)
            # Now and then several at once, as under a grammar.
            tokens = [self.pick(request)] * (
                5 if len(request.tokens) % 11 == 0 and self.guesses else 1
            )
            request.tokens.extend(tokens[: self.goals[request] - len(request.tokens)])
            if len(request.tokens) == self.goals[request]:
                self.batcher.remove(request)
                self.finished.append(request)
                return
            if guesses_left and tokens != [chunk.tokens[-guesses_left]]:
                self.batcher.retract(chunk)
                return

    def pick(self, request):
        return sum(request.tokens) % 3

    @property
    def unfinished(self):
        return [*self.batcher.running, *self.batcher.waiting]

    def drain(self):
        for _ in range(100_000):
            if not self.unfinished:
                return
            self.step()
        raise AssertionError("requests are starving")

    def cost(self, *prompts, answer=1, scope=b""):
        """The prompt tokens computed for prompts that arrive together, and their requests."""
        self.computed = 0
        requests = [self.add(prompt, answer, scope) for prompt in prompts]
        self.drain()
        return self.computed - (answer - 1) * len(prompts), requests
